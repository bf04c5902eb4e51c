"""Who is asked and when: samplers, splits, histories, and when a label is complete."""
