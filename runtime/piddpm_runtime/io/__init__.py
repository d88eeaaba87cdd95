"""Reading and writing images with their optics."""
