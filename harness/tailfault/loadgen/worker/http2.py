"""An HTTP/2 client session as a transformation of bytes: the `h2` library, fitted to gRPC and to a worker."""

import functools

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import ConnectionTerminated, Event
from h2.settings import SettingCodes
from hyperframe.frame import Frame, GoAwayFrame

Headers = tuple[tuple[bytes, bytes], ...]

_WINDOW_BYTES = 4 * 1024**2
"""What gRPC's own clients grant, so that a large answer does not wait for our permission."""
_ONLY_FOR_HTTP1 = (b"connection", b"keep-alive", b"proxy-connection", b"te", b"upgrade")
# `split_request` has already put the headers in HTTP/2's form.
_CONFIGURATION = H2Configuration(validate_outbound_headers=False, normalize_outbound_headers=False)


class Session(H2Connection):
    def __init__(self) -> None:
        super().__init__(_CONFIGURATION)
        self.initiate_connection()
        self.update_settings({SettingCodes.ENABLE_PUSH: 0, SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW_BYTES})
        self.increment_flow_control_window(_WINDOW_BYTES)

    def release(self) -> None:
        """Its table of handlers points back here, and a worker runs with no collector of cycles."""
        self._frame_dispatch_table.clear()

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[Event]]:
        """h2 would refuse every later frame, though a server that says this still answers what it took."""
        farewell = ConnectionTerminated()
        farewell.error_code, farewell.last_stream_id = frame.error_code, frame.last_stream_id
        return [], [farewell]


def split_request(request: bytes, secure: bool) -> tuple[Headers, memoryview]:
    """A script writes every request as HTTP/1.1, with Content-Length last."""
    head_end = request.index(b"\r\nContent-Length: ")
    return _headers(request[:head_end], secure), memoryview(request)[request.index(b"\r\n\r\n") + 4 :]


@functools.lru_cache(maxsize=256)
def _headers(head: bytes, secure: bool) -> Headers:
    request_line, *lines = head.split(b"\r\n")
    method, path, _ = request_line.split(b" ")
    named = {name.lower(): value.strip() for name, _, value in (line.partition(b":") for line in lines)}
    return (
        (b":method", method),
        (b":scheme", b"https" if secure else b"http"),
        (b":path", path),
        (b":authority", named.pop(b"host")),
        (b"te", b"trailers"),
        *(header for header in named.items() if header[0] not in _ONLY_FOR_HTTP1),
    )
