"""Erases and exports a person, across every part of the store."""
