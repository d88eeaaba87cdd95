"""The networks that the reverse loop calls."""
