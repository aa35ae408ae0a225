"""Labs of containers that another tool's file describes: a Compose project or a containerlab topology."""
