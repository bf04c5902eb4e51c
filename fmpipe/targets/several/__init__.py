"""Several forecasts of the same queries: their labels, and how one network learns them together."""
