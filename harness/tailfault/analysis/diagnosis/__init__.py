"""Why each blamed fault hurt, from the evidence alone. `diagnose` is the way in."""
