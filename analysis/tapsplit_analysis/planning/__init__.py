"""What to know before an experiment starts: how large to make it, and whether its metrics behave."""
