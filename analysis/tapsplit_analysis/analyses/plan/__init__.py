"""Power analysis: how large an experiment must be, or what it can detect."""
