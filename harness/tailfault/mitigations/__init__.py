"""Remedies to try against faults: one short file each."""
