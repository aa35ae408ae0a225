"""A load and chaos harness for AI inference. Importing it loads and patches nothing."""

__version__ = "0.2.0"
