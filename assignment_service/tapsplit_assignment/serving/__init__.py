"""Keeps a serving process up to date, with or without Redis."""
