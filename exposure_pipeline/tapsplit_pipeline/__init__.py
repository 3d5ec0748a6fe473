"""Carries fetches, exposures and events from the collector to the warehouse."""
