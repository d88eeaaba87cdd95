# Another name for the last stage of `standard`.
extends: standard
