"""The decisions made from TCP_INFO, and kernels that tell less than this one."""

import math
import socket
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailfault.loadgen.tcp_info import UNREAD, TcpMeter, upload_time

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has TCP_INFO")


@pytest.mark.parametrize(
    ("acked_ms", "earliest_ms", "answered_ms", "server_ms", "expected_ms"),
    [
        pytest.param(31, 1, 31, None, 1, id="the answer carried the acknowledgement"),
        pytest.param(44, 1, 500, None, 1, id="the timer sent it"),
        pytest.param(21, 1, 500, None, 21, id="it came at once over a longer path"),
        pytest.param(300, 1, 800, None, 300, id="a queue, then a slow server"),
        pytest.param(315, 1, 315, 15, 300, id="a queue, then a server that tells its time"),
        pytest.param(315, 1, 315, None, 274, id="a queue, then one that does not"),
        pytest.param(630, 615, 630, None, 615, id="a resent segment"),
        pytest.param(300, 1, None, None, 300, id="never answered"),
    ],
)
def test_upload_time(acked_ms, earliest_ms, answered_ms, server_ms, expected_ms):
    times_s = [ms and ms / 1000 for ms in (acked_ms, earliest_ms, answered_ms, server_ms)]
    assert upload_time(*times_s, tick_s=0.001) * 1000 == pytest.approx(expected_ms)


@given(st.floats(0.0001, 0.3), st.floats(0, 5), st.booleans(), st.sampled_from([0.001, 0.004, 0.01]))
def test_a_slow_server_never_makes_a_small_request_an_upload(path_s, server_s, tells, tick_s):
    acked_s = path_s + min(server_s, 0.040 + tick_s)
    upload_s = upload_time(acked_s, path_s, path_s + server_s, server_s if tells else None, tick_s)
    assert upload_s == pytest.approx(path_s)


class OlderKernel:
    def __init__(self, sock, size):
        self._socket, self._size = sock, size

    def getsockopt(self, level, name, size):
        if not self._size:
            raise OSError("not supported")
        return self._socket.getsockopt(level, name, min(size, self._size))


@linux_only
def test_what_an_older_kernel_does_not_tell_is_unknown():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
    ):
        linux_5, linux_3, nothing = (TcpMeter(OlderKernel(client, size)).read(0.1) for size in (232, 104, 0))
        unacknowledged = TcpMeter(client)
        unacknowledged.written = 1
        assert unacknowledged.read(0.1).upload_s == math.inf
    assert (linux_5.retransmits, linux_5.timeouts) == (linux_3.retransmits, linux_3.timeouts) == (0, -1)
    assert linux_5.upload_s < math.inf
    assert linux_3.upload_s is None
    assert linux_3.rtt_ms > 0
    assert nothing is UNREAD
