"""Training pairs: clean objects, and the images that random microscopes make of them."""
