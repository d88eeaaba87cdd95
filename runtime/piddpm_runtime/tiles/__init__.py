"""Cutting frames into tiles, and restoring them on threads, lazily or on a cluster. Each runner sees only a `Plan`."""
