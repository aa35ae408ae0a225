"""Reads Prometheus endpoints: a process that fetches their pages, and pure code that makes series of them."""

SCRAPE_FAILED = "scrape_failed"
"""Each endpoint's series that is 1 for a scrape that left a gap in any other, and else 0."""
