"""Fitting a network to arrays: the loop, the optimiser, several processes, and the search for settings."""
