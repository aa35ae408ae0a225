"""A Docker container as a node. The SDK loads only when one is used."""
