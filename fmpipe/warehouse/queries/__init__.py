"""Step 3: decide what to predict, and attach to each query the history that it may see."""
