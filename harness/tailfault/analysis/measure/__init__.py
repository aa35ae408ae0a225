"""What each workload met under each condition, before any fault or SLO is judged."""
