"""One objective per kind of label: its loss, its predictions, its metrics and its score columns."""
