"""The admin API, as a Flask blueprint."""
