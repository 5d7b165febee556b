"""A window on a log of any length, read from disk as it is needed."""
