"""What drives a lab: a run, a held fault, `doctor` and `recover`. Start at `run.run_plan`."""
