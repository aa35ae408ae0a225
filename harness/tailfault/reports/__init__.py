"""What people and their tools read, each a pure function of the analysis."""
