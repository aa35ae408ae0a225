"""Judges the answer to one unary gRPC call, keeping none of its message. It reads no clock or socket."""

from collections.abc import Iterable
from urllib.parse import unquote

from tailfault.loadgen import server_time
from tailfault.loadgen.chat_stream import Verdict
from tailfault.protobuf import PREFIX_BYTES
from tailfault.records import Outcome

_STATUSES = {
    b"1": "CANCELLED",
    b"2": "UNKNOWN",
    b"3": "INVALID_ARGUMENT",
    b"4": "DEADLINE_EXCEEDED",
    b"5": "NOT_FOUND",
    b"6": "ALREADY_EXISTS",
    b"7": "PERMISSION_DENIED",
    b"8": "RESOURCE_EXHAUSTED",
    b"9": "FAILED_PRECONDITION",
    b"10": "ABORTED",
    b"11": "OUT_OF_RANGE",
    b"12": "UNIMPLEMENTED",
    b"13": "INTERNAL",
    b"14": "UNAVAILABLE",
    b"15": "DATA_LOSS",
    b"16": "UNAUTHENTICATED",
}


class GrpcAnswer:
    def __init__(self) -> None:
        self._headers: dict[bytes, bytes] = {}
        self._prefix = b""
        self._data_bytes = 0

    @property
    def http_status(self) -> int | None:
        status = self._headers.get(b":status", b"")
        return int(status) if len(status) == 3 and status.isdigit() else None

    @property
    def server_ms(self) -> float | None:
        names = server_time.HEADERS.intersection(self._headers)
        return server_time.reported_ms({name: self._headers[name] for name in names})

    def take_headers(self, headers: Iterable[tuple[bytes, bytes]]) -> None:
        """Or trailers: a failure may come with either."""
        self._headers.update(headers)

    def take_data(self, data: bytes) -> None:
        self._prefix += data[: PREFIX_BYTES - len(self._prefix)]
        self._data_bytes += len(data)

    def verdict_at_end(self) -> Verdict:
        status = self._headers.get(b"grpc-status")
        if status not in (None, b"0"):
            name = _STATUSES.get(status) or f"status {status.decode(errors='replace')}"
            said = unquote(self._headers.get(b"grpc-message", b""))
            return Verdict(Outcome.HTTP_ERROR, f"gRPC {name}" + (f": {said}" if said else ""))
        if self.http_status != 200:
            return Verdict(Outcome.HTTP_ERROR, f"HTTP {self.http_status}")
        if status is None:
            return Verdict(Outcome.BAD_RESPONSE, "the answer ended without a gRPC status")
        if self._data_bytes != PREFIX_BYTES + int.from_bytes(self._prefix[1:]):
            return Verdict(Outcome.BAD_RESPONSE, "the gRPC status is OK, but not after one whole message")
        return Verdict(Outcome.OK)
