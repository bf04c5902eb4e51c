"""The tables to which scores are published beside the Parquet table."""
