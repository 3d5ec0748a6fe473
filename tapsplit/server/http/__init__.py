"""How requests are read, limited and answered."""
