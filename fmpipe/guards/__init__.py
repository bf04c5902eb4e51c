"""Whether a day may be published: its tables and its scores, against what healthy mornings saw."""
