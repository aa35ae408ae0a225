"""The words that generators, the store and the analysis share. Light enough for a worker to import."""

from enum import StrEnum
from typing import NamedTuple

CONTROL = "control"
"""The name of the condition in which nothing is switched on."""

NEVER_CONNECTED = "timed out while connecting"
"""The message of a timeout that no byte was sent before."""

LAG_SERIES = "lag_ms"
"""The telemetry series in which each of our own processes records how late it ran."""

MAX_IN_FLIGHT = 50_000
"""How many of one workload's requests a worker has open at most. One more is `not_sent`."""

LEAD_IN = 0.5
"""The share of a washout, at its end, whose requests are already sent as the next window's are."""


def call_name(workload: str, stage: str) -> str:
    """What a pipeline's stage is called wherever it stands beside workloads, as in packet counts."""
    return f"{workload}/{stage}"


class Outcome(StrEnum):
    OK = "ok"
    TIMEOUT = "timeout"
    CONNECT_ERROR = "connect_error"
    TLS_ERROR = "tls_error"
    CONNECTION_LOST = "connection_lost"
    HTTP_ERROR = "http_error"
    BAD_RESPONSE = "bad_response"
    STREAM_ERROR = "stream_error"
    STREAM_EMPTY = "stream_empty"
    STREAM_CUT = "stream_cut"
    NOT_SENT = "not_sent"
    """The generator could not send it in time, or ran out of sockets: our failure, not the service's."""
    INTERRUPTED = "interrupted"
    """The run was stopped while it was in flight, so its fate is unknown."""


NO_FAILURE = frozenset({Outcome.OK, Outcome.NOT_SENT, Outcome.INTERRUPTED})
"""Every other outcome is a failure of the service or of the path to it."""


class Sample(NamedTuple):
    """One telemetry reading. A lag sample is the worst lag since its source's previous sample."""

    at_s: float
    source: str
    series: str
    value: float
