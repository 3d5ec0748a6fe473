"""The event log: what every kind shares, and the embedded one of append-only files."""
