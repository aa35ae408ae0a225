"""Where a run happens: the nodes, the links between them, and the services under test."""
