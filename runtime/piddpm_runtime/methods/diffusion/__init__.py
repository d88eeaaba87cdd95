"""The reverse diffusion loop. All of it runs on numpy arrays and on torch tensors."""
