"""`tailfault gate`."""


def gate() -> None:
    """To be written."""
