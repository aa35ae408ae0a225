"""Faults are data: settings, and a pure function from a link to timed changes."""
