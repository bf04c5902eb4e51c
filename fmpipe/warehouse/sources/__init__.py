"""Step 1: present the user's data as the view `raw`."""
