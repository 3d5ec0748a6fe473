"""The Python API: each function opens its input and hands it to the part that does the work."""
