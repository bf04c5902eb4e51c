"""Reading and writing tables: files, databases, lakes and frames."""
