"""Step 4: fit the encoding, compute summaries, and write queries and histories into arrays."""
