"""What watches a run while its load is on."""
