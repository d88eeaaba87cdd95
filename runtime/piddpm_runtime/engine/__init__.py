"""From an image to its result: survey it, plan it, and restore its tiles on threads, a cluster or dask."""
