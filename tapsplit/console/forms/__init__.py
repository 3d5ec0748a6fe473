"""Turns definitions into forms, and forms back into definitions."""
