"""Experiments that play many runs to find a boundary, and how they read SLOs off each run."""
