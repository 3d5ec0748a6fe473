"""Types and formats that every part of Tapsplit shares."""
