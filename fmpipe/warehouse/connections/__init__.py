"""Connections to the user's databases and Delta tables, which sources read and sinks write."""
