"""Model files: what they say of themselves, the shipped ones, and the devices that run them."""
