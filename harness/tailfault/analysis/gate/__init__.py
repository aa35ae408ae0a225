"""Whether a run is worse than the accepted runs before it. It needs their summaries and nothing else."""
