"""The admin API and OFREP, as Flask blueprints."""
