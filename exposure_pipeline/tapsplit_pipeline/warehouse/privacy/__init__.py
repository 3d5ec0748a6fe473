"""Finds the rows of a person, erases them, and keeps them from being stored again."""
