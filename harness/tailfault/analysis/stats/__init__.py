"""Statistics that know nothing of faults: percentiles, bounds, power and the randomisation test."""
