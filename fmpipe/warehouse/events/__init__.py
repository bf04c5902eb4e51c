"""Step 2: cast and validate the raw rows, and order the revisions of each event."""
