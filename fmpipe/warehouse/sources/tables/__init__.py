"""The kinds of table that a `path` can name. Each hands its rows to DuckDB as files."""
