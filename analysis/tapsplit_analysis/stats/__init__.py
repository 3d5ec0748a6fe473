"""Statistics on aggregates. Nothing here knows of tables, SQL or experiments."""
