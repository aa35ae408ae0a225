"""What the agent only reads: counters, sockets and captured headers."""
