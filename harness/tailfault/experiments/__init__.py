"""The things that drive a lab."""
