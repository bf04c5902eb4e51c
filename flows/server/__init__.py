"""Starting and finding the Prefect and MLflow servers."""
