"""Judges answers from their bytes. Nothing here reads a clock or a socket."""
