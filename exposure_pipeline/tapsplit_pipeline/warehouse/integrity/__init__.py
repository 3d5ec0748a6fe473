"""Finds damaged files and lost rows, and repairs what can be repaired."""
