"""Connections to users' databases, and their errors as messages."""
