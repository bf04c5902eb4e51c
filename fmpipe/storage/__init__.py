"""Files: the workspace, its cache, and local or S3 locations."""
