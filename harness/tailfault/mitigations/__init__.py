"""Fixes to try against faults: one file for each kind, and the bases that they share."""
