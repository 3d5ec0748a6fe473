"""Simulations that judge the statistics against a known truth."""
