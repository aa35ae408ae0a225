"""Cameras: their settings, and the frames that they send."""
