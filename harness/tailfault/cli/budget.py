"""`tailfault budget`."""


def budget() -> None:
    """To be written."""
