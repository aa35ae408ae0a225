"""A chain of calls that a user waits for as one."""
