"""A/A tests: whether the analysis finds nothing where nothing was done."""
