"""Everything that DuckDB does. Data passes through `sources`, `events`, `queries` and `features`, in that order."""
