"""The relay passes on what TCP would, and no more."""

import socket
import struct
import sys
import threading

import pytest

from tailfault.labs.messages import RelayOutward
from tailfault.nodes.node import LocalNode

RELAY = "tailfault.labs.relay"


@pytest.fixture
def relayed():
    """The server's listener, and the relay's port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        relay = LocalNode().start("the relay", RELAY)
        order = RelayOutward([listener.getsockname()], "127.0.0.1", [sys.executable, "-m", RELAY])
        (port,) = relay.ask(order, 20).ports
        listener.accept()[0].close()
        yield listener, port
        relay.close()
        assert relay.process.wait(0) == 0


@pytest.fixture
def ends(relayed):
    """A client's socket and the server's, with the relay between them."""
    listener, port = relayed
    with socket.create_connection(("127.0.0.1", port), 10) as client, listener.accept()[0] as server:
        server.settimeout(10)
        yield client, server


def test_bytes_arrive_whole_and_a_half_close_leaves_the_way_back_open(ends):
    client, server = ends
    payload = bytes(range(256)) * 20_000
    threading.Thread(target=lambda: (client.sendall(payload), client.shutdown(socket.SHUT_WR))).start()

    assert server.makefile("rb").read() == payload
    server.sendall(b"thanks")
    server.close()
    assert client.makefile("rb").read() == b"thanks"


@pytest.mark.parametrize("order", [1, -1])
def test_a_reset_is_passed_on(ends, order):
    one, other = ends[::order]
    one.sendall(b"x")
    assert other.recv(1) == b"x"

    one.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    one.close()

    with pytest.raises(ConnectionResetError):
        other.recv(1)


def test_a_server_that_does_not_read_holds_the_client_back(ends):
    client, _ = ends
    client.settimeout(1)

    with pytest.raises(TimeoutError):
        client.sendall(bytes(40_000_000))


def test_a_request_that_is_sent_and_closed_before_the_upstream_answers_arrives(relayed):
    listener, port = relayed
    for number in range(30):
        with socket.create_connection(("127.0.0.1", port), 10) as client:
            client.sendall(b"%d" % number)
            client.shutdown(socket.SHUT_WR)
            with listener.accept()[0] as server:
                assert server.makefile("rb").read() == b"%d" % number
