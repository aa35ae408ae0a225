"""Processes that do the agent's busy work, so that its own timeline stays punctual."""
