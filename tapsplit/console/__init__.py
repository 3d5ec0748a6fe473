"""The web console. Its pages call the same functions as the command line and the API."""
