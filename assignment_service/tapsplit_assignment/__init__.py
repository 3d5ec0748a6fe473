"""Decides who gets which variant, and keeps the definitions that say so."""
