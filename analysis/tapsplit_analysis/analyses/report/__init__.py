"""Analyses an experiment from the warehouse."""
