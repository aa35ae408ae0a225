"""`incident shrink`: plays subsets of a timeline, and writes the smallest that breaches as a scenario."""
