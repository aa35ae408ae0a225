"""The run folder: the boundary between running an experiment and judging it."""
