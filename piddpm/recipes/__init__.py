"""Rebuilding the shipped models: train their stages, validate, export, and write the model card."""
