"""What is started and checked before any load. `prepare` lists a run's steps, in order."""
