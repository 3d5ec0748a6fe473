"""The reference Tapsplit client."""
