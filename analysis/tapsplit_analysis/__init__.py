"""Queries, statistics and causal estimators."""
