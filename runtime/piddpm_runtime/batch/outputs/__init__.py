"""The files that a command writes: their names and formats, what they may replace, and going on after a kill."""
