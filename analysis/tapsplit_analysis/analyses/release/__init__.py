"""Measures a whole release, and checks every method on past releases that changed nothing."""
