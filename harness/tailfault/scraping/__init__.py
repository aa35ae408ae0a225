"""Reads Prometheus endpoints: a process that fetches their pages, and pure code that makes series of them."""
