"""The cache of checked rows, with which `daily` reads only what is new."""
