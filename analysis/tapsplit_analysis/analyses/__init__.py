"""One package for each analysis. Each goes from its options to a `Result`."""
