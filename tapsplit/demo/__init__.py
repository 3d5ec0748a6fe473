"""A simulated app with planted effects, run through the real SDK, server and pipeline."""
