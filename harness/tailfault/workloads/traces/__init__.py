"""Recorded traffic: reading a trace, and playing it at another speed."""
