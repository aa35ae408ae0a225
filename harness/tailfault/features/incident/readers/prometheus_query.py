"""Asks the Prometheus server that the user names for a range. It follows no redirect and uses no proxy."""

import base64
import contextlib
import json
import math
import re
import ssl
import time
from urllib.parse import SplitResult, unquote, urlencode, urlsplit

import numpy as np

from tailfault.analysis.stats.arrays import Floats
from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.features.incident.evidence import FileEvidence, Hints, require_few_readings, require_few_series
from tailfault.features.incident.readers.prometheus_json import RawSeries, evidence_from, parse_answer
from tailfault.redaction import from_environment
from tailfault.scraping.client import ErrorStatus, PrometheusClient, TooLarge, Unreadable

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

    headers, began = _headers(server, token_env), time.monotonic()
    parts: dict[tuple[tuple[str, str], ...], list[Floats]] = {}
    notes: dict[str, None] = {}
    for first in range(0, points, _POINTS_A_REQUEST):
        last = min(first + _POINTS_A_REQUEST, points) - 1
        span = {"start": start_s + first * step_s, "end": start_s + last * step_s, "step": step_s}
        fields = {"query": query} | {name: f"{seconds:.3f}" for name, seconds in span.items()}
        answered, remarks = parse_answer(_fetch(server, fields, headers, began), _PLACE)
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


def _headers(server: SplitResult, token_env: str | None) -> dict[str, str]:
    host = server.netloc.rpartition("@")[2]
    headers = {"Host": host, "Accept": "application/json", "Accept-Encoding": "identity"}
    if token_env:
        # A token given in place of its variable's name must not be repeated.
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", token_env):
            raise BadInput(f"{_PLACE}: give the name of the token's environment variable, in capitals")
        headers["Authorization"] = f"Bearer {from_environment(token_env, _PLACE)}"
    elif server.username:
        pair = unquote(f"{server.username}:{server.password or ''}")
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    return headers


def _fetch(server: SplitResult, fields: dict[str, str], headers: dict[str, str], began: float) -> bytes:
    path = server.path.rstrip("/").removesuffix(_API).removesuffix("/api/v1") + _API
    target = f"{path}?{'&'.join(filter(None, (server.query, urlencode(fields, errors='replace'))))}"
    lines = [f"GET {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "\r\n"]
    tls = ssl.create_default_context() if server.scheme == "https" else None
    address = (server.hostname or "", server.port or (443 if tls else 80))
    client = PrometheusClient(address, server.hostname, tls, "SSL_CERT_FILE names the authority to trust")
    try:
        with contextlib.closing(client):
            return client.get("\r\n".join(lines).encode(), TIME_LIMIT_S, began).body
    except TooLarge as error:
        raise BadInput(f"{_PLACE}: {error}; narrow the query") from None
    except ErrorStatus as error:
        failure = EnvironmentFailure if error.status >= 500 or error.status == 429 else BadInput
        raise failure(f"{_PLACE}: {error}{_advice(error.status, error.body)}") from None
    except Unreadable as error:
        raise EnvironmentFailure(f"{_PLACE}: it could not be asked: {error}") from None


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
