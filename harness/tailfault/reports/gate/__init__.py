"""What `tailfault gate` writes beside a run."""
