"""Percentiles, attribution and SLOs, as a pure function of a run folder."""
