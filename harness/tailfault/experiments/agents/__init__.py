"""The controller's side of the agents: what they find, the steps that they play, and what they read."""
