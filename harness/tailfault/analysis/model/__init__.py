"""What the analysis concludes, as frozen values. `summary.json` is `summary.Summary`."""
