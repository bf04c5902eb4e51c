"""Parsing and checking rows, and the event store that every table goes through."""
