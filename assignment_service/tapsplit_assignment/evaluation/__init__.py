"""Decides who gets what. Nothing here knows of HTTP or storage."""
