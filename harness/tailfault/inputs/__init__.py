"""Reading users' files: text, YAML, tables, column names, times and size limits."""
