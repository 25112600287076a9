"""Reading and writing recordings as directories of CSV files."""
