"""Measures something that was offered at random and taken by choice."""
