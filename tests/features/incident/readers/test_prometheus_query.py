"""Range queries, against a server of our own that keeps Prometheus' limit of points."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest

from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.features.incident.evidence import Hints
from tailfault.features.incident.readers import prometheus_query
from tailfault.features.incident.readers.prometheus_query import query_range
from tests.features.incident.samples import NOON

SECRET = "open-sesame"
RTT = 'max by (job) (ping_rtt_seconds{job="a-b"})'


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.headers["Authorization"])
        path, fields = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        start, end, step = (float(fields[name]) for name in ("start", "end", "step"))
        status = int(path[1:4]) if path[1].isdigit() else 400 if (end - start) / step > 11_000 else 200
        values = [[at, "0.02"] for at in np.arange(start, end + step / 2, step).tolist()]
        data = {"resultType": "matrix", "result": [{"metric": {}, "values": values}]}
        self.send_response(status, SECRET)
        self.send_header("Location", "/api/v1/query_range")
        self.end_headers()
        with contextlib.suppress(OSError):
            while path.startswith("/slow"):
                self.wfile.write(b" ")
                time.sleep(0.02)
            self.wfile.write(json.dumps({"data": data} if status == 200 else {"error": SECRET}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_long_range_is_asked_in_parts_with_no_gap_or_repeat(server, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    (series,) = query_range(server.url, RTT, NOON, NOON + 20_000, Hints(), 1, "TOKEN").series
    assert np.array_equal(series.at_s, NOON + np.arange(20_001))
    assert set(series.values) == {20}
    assert server.asked == [f"Bearer {SECRET}"] * 3


def test_the_unit_follows_a_rate_of_bytes_and_not_arithmetic(server):
    query = "sum(rate(node_network_receive_bytes_total[1m]))"
    (series,) = query_range(server.url, query, NOON, NOON + 5, Hints()).series
    assert (series.quantity, series.values[0]) == ("bits_per_s", 0.16)
    with pytest.raises(BadInput, match="does not say what it measures"):
        query_range(server.url, f"{RTT} * 1000", NOON, NOON + 5, Hints())


@pytest.mark.parametrize(
    ("status", "failure", "message"),
    [
        (302, BadInput, "not followed"),
        (401, BadInput, "token"),
        (400, BadInput, "400"),
        (503, EnvironmentFailure, "503"),
    ],
)
def test_a_refusal_is_asked_once_and_repeats_no_secret(server, status, failure, message):
    url = server.url.replace("//", f"//me:{SECRET}@") + f"/{status}?key={SECRET}"
    with pytest.raises(failure, match=message) as raised:
        query_range(url, RTT, NOON, NOON + 5, Hints())
    assert SECRET not in str(raised.value)
    assert len(server.asked) == 1 and server.asked[0].startswith("Basic ")


def test_time_size_and_points_are_bounded(server, monkeypatch):
    with pytest.raises(BadInput, match="over the limit of 200,000"):
        query_range(server.url, RTT, NOON, NOON + 1e6, Hints(), 1)
    monkeypatch.setattr("tailfault.scraping.client.MAX_ANSWER_BYTES", 100)
    with pytest.raises(BadInput, match="narrow the query"):
        query_range(server.url, RTT, NOON, NOON + 50, Hints())
    monkeypatch.setattr(prometheus_query, "TIME_LIMIT_S", 0.2)
    with pytest.raises(EnvironmentFailure, match="did not answer in full"):
        query_range(f"{server.url}/slow", RTT, NOON, NOON + 5, Hints())
