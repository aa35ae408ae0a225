"""Tries a route by connecting and hanging up, for where no request may be spent on it."""

import gevent.socket

_PATIENCE_S = 10.0


def knock(host: str, port: int) -> str | None:
    """What went wrong, if anything did."""
    try:
        gevent.socket.create_connection((host, port), _PATIENCE_S).close()
    except OSError as error:
        return f"could not connect: {error.strerror or error}"
    return None
