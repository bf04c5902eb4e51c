"""The published table, in a database or Delta."""
