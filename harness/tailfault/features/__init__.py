"""What is built on runs. Each folder does its own driving, judging and reporting; the core imports none."""
