"""Reading users' files: text, YAML, tables, column names, numbers, times, captures and size limits."""
