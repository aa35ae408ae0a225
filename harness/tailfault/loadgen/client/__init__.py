"""The controller's side of the generator: starts workers, hands out the schedule and gathers the records."""
