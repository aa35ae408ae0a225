"""What a run starts and checks before any load."""
