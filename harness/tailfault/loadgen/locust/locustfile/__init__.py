"""The worker for one locustfile. It alone reads a user's files, and it alone runs a user's code."""
