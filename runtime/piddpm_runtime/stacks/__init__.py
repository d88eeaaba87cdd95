"""Z-stacks in true 3D."""
