"""The processes behind `tapsplit serve` and `tapsplit consume`."""
