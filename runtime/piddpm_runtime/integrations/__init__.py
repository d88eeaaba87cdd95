"""piddpm inside other programs."""
