"""Restore fluorescence micrographs without PyTorch."""
