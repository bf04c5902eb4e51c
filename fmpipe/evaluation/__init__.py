"""Judging a model: metrics by split, confidence intervals, leaks, drift limits and the promotion gate."""
