"""Runs analyses and queries in child processes, and keeps their answers on disk for every worker."""
