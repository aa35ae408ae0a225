"""What to send and when: settings, and a pure function from a seed to requests."""
