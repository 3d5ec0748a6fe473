"""Checks a change to definitions, and works out what it does to running experiments."""
