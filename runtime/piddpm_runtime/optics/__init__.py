"""How a microscope and its camera form an image."""
