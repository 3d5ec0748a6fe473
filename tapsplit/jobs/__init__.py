"""Runs analyses and queries in child processes, and caches their results on disk for every worker."""
