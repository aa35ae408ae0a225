"""`tailfault incident import`."""


def incident_import() -> None:
    """To be written."""
