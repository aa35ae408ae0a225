"""Asks the Prometheus server that the user names for a range. It follows no redirect and uses no proxy."""

import base64
import contextlib
import http.client
import json
import math
import re
import socket
import ssl
import threading
import time
from urllib.parse import SplitResult, unquote, urlencode, urlsplit

import numpy as np

from tailfault.analysis.stats.arrays import Floats
from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.features.incident.evidence import FileEvidence, Hints, require_few_readings, require_few_series
from tailfault.features.incident.readers.prometheus_json import (
    MAX_ANSWER_BYTES,
    RawSeries,
    evidence_from,
    parse_answer,
)
from tailfault.redaction import from_environment

MAX_POINTS = 200_000
TIME_LIMIT_S = 60.0
_POINTS_A_REQUEST = 10_000
"""Prometheus refuses more than 11,000."""
_PLACE = "Prometheus"
_API = "/api/v1/query_range"


def query_range(
    url: str,
    query: str,
    start_s: float,
    end_s: float,
    hints: Hints,
    step_s: float | None = None,
    token_env: str | None = None,
) -> FileEvidence:
    """No message repeats the URL or the server's words, either of which may hold a secret."""
    server = _checked(url)
    if not 0 <= start_s < end_s < math.inf:
        raise BadInput(f"{_PLACE}: the range must end after it starts")
    if step_s is None:
        step_s = math.ceil((end_s - start_s) / _POINTS_A_REQUEST)
    if not 0.001 <= step_s < 1e9:
        raise BadInput(f"{_PLACE}: the step must be at least 1ms, and less than years")
    step_s = round(step_s, 3)
    points = math.floor((end_s - start_s) / step_s + 1e-6) + 1
    if points > MAX_POINTS:
        raise BadInput(f"{_PLACE}: {points:,} steps are over the limit of {MAX_POINTS:,}; take longer ones")

    headers, deadline = _headers(server, token_env), time.monotonic() + TIME_LIMIT_S
    parts: dict[tuple[tuple[str, str], ...], list[Floats]] = {}
    notes: dict[str, None] = {}
    for first in range(0, points, _POINTS_A_REQUEST):
        last = min(first + _POINTS_A_REQUEST, points) - 1
        span = {"start": start_s + first * step_s, "end": start_s + last * step_s, "step": step_s}
        fields = {"query": query} | {name: f"{seconds:.3f}" for name, seconds in span.items()}
        answered, remarks = parse_answer(_fetch(server, fields, headers, deadline), _PLACE)
        notes |= dict.fromkeys(remarks)
        for each in answered:
            parts.setdefault(tuple(sorted(each.labels.items())), []).append(each.points)
        require_few_series(len(parts), _PLACE)
        require_few_readings(sum(len(part) for each in parts.values() for part in each), _PLACE)
    if not parts:
        raise BadInput(f"{_PLACE}: the query matched nothing in that range; check its names, dates and zone")
    whole = [RawSeries(dict(labels), np.concatenate(each)) for labels, each in parts.items()]
    notes[f"It was read every {step_s:g} s; nothing shorter than the server's scrape interval shows."] = None
    return evidence_from(whole, hints, _PLACE, list(notes), query)


def _checked(url: str) -> SplitResult:
    with contextlib.suppress(ValueError):
        server = urlsplit(url)
        plain = url.isascii() and url.isprintable() and " " not in url
        if plain and server.scheme in ("http", "https") and server.hostname and server.port != 0:
            return server
    raise BadInput(f"{_PLACE}: its URL cannot be read; write one such as http://localhost:9090")


def _headers(server: SplitResult, token_env: str | None) -> dict[str, bytes]:
    headers = {"Accept": b"application/json"}
    if token_env:
        # A token given in place of its variable's name must not be repeated.
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", token_env):
            raise BadInput(f"{_PLACE}: give the name of the token's environment variable, in capitals")
        headers["Authorization"] = b"Bearer " + from_environment(token_env, _PLACE).encode()
    elif server.username:
        pair = unquote(f"{server.username}:{server.password or ''}")
        headers["Authorization"] = b"Basic " + base64.b64encode(pair.encode())
    return headers


def _fetch(server: SplitResult, fields: dict[str, str], headers: dict[str, bytes], deadline: float) -> bytes:
    path = server.path.rstrip("/").removesuffix(_API).removesuffix("/api/v1") + _API
    target = f"{path}?{'&'.join(filter(None, (server.query, urlencode(fields, errors='replace'))))}"
    kind = http.client.HTTPSConnection if server.scheme == "https" else http.client.HTTPConnection
    left_s = max(deadline - time.monotonic(), 0.001)
    connection = kind(server.hostname or "", server.port or kind.default_port, timeout=left_s)
    try:
        with contextlib.closing(connection):
            connection.connect()
            status, body = _exchange(connection, target, headers, deadline)
    except (OSError, http.client.HTTPException, UnicodeError) as error:
        late = time.monotonic() >= deadline
        cause = f"it did not answer in full within {TIME_LIMIT_S:g} s" if late else _cause(error)
        raise EnvironmentFailure(f"{_PLACE}: {cause}") from None
    if len(body) > MAX_ANSWER_BYTES:
        raise BadInput(f"{_PLACE}: its answer is over {MAX_ANSWER_BYTES // 10**6} MB; narrow the query")
    if status != 200:
        failure = EnvironmentFailure if status >= 500 or status == 429 else BadInput
        raise failure(f"{_PLACE}: it answered HTTP {status}{_advice(status, body)}")
    return body


def _exchange(
    connection: http.client.HTTPConnection, target: str, headers: dict[str, bytes], deadline: float
) -> tuple[int, bytes]:
    """A socket's timeout starts afresh with each byte, so a timer ends an answer that trickles."""
    line = connection.sock

    def hang_up() -> None:
        with contextlib.suppress(OSError):
            socket.socket.shutdown(line, socket.SHUT_RDWR)

    timer = threading.Timer(deadline - time.monotonic(), hang_up)
    timer.start()
    try:
        connection.request("GET", target, headers=headers)
        with connection.getresponse() as answer:
            body = answer.read(MAX_ANSWER_BYTES + 1)
            if time.monotonic() >= deadline or (answer.length and len(body) <= MAX_ANSWER_BYTES):
                raise http.client.IncompleteRead(b"")
            return answer.status, body
    finally:
        timer.cancel()


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted; SSL_CERT_FILE names the authority to trust"
    if isinstance(error, ssl.SSLError):
        return "TLS failed; check whether it speaks https"
    if isinstance(error, OSError):
        return f"it could not be asked: {(error.strerror or 'it closed the connection').lower()}"
    return "it gave no whole HTTP answer; check its URL"


def _advice(status: int, body: bytes) -> str:
    if 300 <= status < 400:
        return ", a redirect, which is not followed; give the final URL"
    if status in (401, 403):
        return "; it needs a valid token, or a user and password in the URL"
    if status == 404:
        return f"; give the URL that comes before {_API}"
    with contextlib.suppress(ValueError, RecursionError, KeyError, TypeError):
        if place := re.search(r"\b(\d{1,4}):(\d{1,5}): parse error", json.loads(body)["error"][:200]):
            return f"; the query cannot be parsed at line {place[1]}, character {place[2]}"
    return "; try the query in the server's own page, which says why"
