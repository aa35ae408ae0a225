"""A run's report, one subject a file: its rows of finished words, and its part of a document."""
