"""Results and failures, put into words, tables and files."""
