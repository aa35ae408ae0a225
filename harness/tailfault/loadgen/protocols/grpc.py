"""Judges the answer to one unary gRPC call, keeping none of its message."""

from collections.abc import Iterable
from urllib.parse import unquote

from tailfault.loadgen.protocols import server_time
from tailfault.loadgen.protocols.judgement import OK, AnswerJudgement, refusal
from tailfault.protobuf import PREFIX_BYTES
from tailfault.records import Outcome

# Each code's name, and the HTTP status that google.rpc.Code gives for it.
_STATUSES = {
    b"1": ("CANCELLED", 499),
    b"2": ("UNKNOWN", 500),
    b"3": ("INVALID_ARGUMENT", 400),
    b"4": ("DEADLINE_EXCEEDED", 504),
    b"5": ("NOT_FOUND", 404),
    b"6": ("ALREADY_EXISTS", 409),
    b"7": ("PERMISSION_DENIED", 403),
    b"8": ("RESOURCE_EXHAUSTED", 429),
    b"9": ("FAILED_PRECONDITION", 400),
    b"10": ("ABORTED", 409),
    b"11": ("OUT_OF_RANGE", 400),
    b"12": ("UNIMPLEMENTED", 501),
    b"13": ("INTERNAL", 500),
    b"14": ("UNAVAILABLE", 503),
    b"15": ("DATA_LOSS", 500),
    b"16": ("UNAUTHENTICATED", 401),
}


class GrpcAnswer:
    def __init__(self) -> None:
        self._headers: dict[bytes, bytes] = {}
        self._prefix = b""
        self._data_bytes = 0

    @property
    def http_status(self) -> int | None:
        """What a failed call's code stands for, since its HTTP status is 200 whatever happened."""
        if failure := self._failure:
            return failure[1]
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

    def judgement_at_end(self) -> AnswerJudgement:
        if failure := self._failure:
            return refusal(f"gRPC {failure[0]}", unquote(self._headers.get(b"grpc-message", b"")))
        if self.http_status != 200:
            return refusal(f"HTTP {self.http_status}")
        if b"grpc-status" not in self._headers:
            return AnswerJudgement(Outcome.BAD_RESPONSE, "the answer ended without a gRPC status")
        if self._data_bytes != PREFIX_BYTES + int.from_bytes(self._prefix[1:]):
            return AnswerJudgement(
                Outcome.BAD_RESPONSE, "the gRPC status is OK, but not after one whole message"
            )
        if self._data_bytes == PREFIX_BYTES:
            return AnswerJudgement(Outcome.BAD_RESPONSE, "the gRPC status is OK, but the answer is empty")
        return OK

    @property
    def _failure(self) -> tuple[str, int] | None:
        code = self._headers.get(b"grpc-status", b"0")
        if code == b"0":
            return None
        return _STATUSES.get(code) or (f"status {code.decode(errors='replace')}", 500)
