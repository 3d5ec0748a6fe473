"""Turns the aggregates of a randomised experiment into effects, checks and verdicts."""
