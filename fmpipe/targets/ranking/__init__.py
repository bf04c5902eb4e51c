"""The target whose label is a set of items, and whose prediction is a list."""
