"""SQL over the warehouse, in the part of DuckDB's dialect that also runs on Spark."""
