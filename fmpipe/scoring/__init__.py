"""From a model and events to scores, and from scores to the published table."""
