"""One class for each type of metric, with its SQL and its traits."""
