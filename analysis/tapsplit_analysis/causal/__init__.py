"""Estimators for treatments that were not randomised."""
