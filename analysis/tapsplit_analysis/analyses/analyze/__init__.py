"""Analyses an experiment from a table in memory."""
