"""Readers of what other tools wrote: results, captures and logs."""
