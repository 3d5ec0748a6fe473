"""Ways to compare a treated group with the rest. Each takes a `Study` and one outcome."""
