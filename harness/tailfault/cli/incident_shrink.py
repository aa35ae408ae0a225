"""`tailfault incident shrink`."""


def shrink() -> None:
    """To be written."""
