"""A node knows only how to start one of our processes in its network."""
