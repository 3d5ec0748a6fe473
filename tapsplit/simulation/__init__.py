"""Made-up users with a known truth, for the demo and for checking the estimators."""
