"""The time limit of a request holds however many addresses its host has."""

import socket
import time

import pytest

from tailfault.scraping.client import PrometheusClient, Unreadable


def test_silent_addresses_share_one_time_limit(monkeypatch):
    attempts = []

    def connect_in_vain(connection, address):
        attempts.append(address)
        time.sleep(connection.gettimeout())
        raise TimeoutError

    found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (f"127.0.0.{last}", 9090)) for last in (1, 2, 3)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    monkeypatch.setattr(socket.socket, "connect", connect_in_vain)

    with pytest.raises(Unreadable, match=r"it did not answer in full within 0\.2 s"):
        PrometheusClient(("localhost", 9090), None, None, "").get(b"GET / HTTP/1.1\r\n\r\n", 0.2)

    assert attempts in ([], [("127.0.0.1", 9090)])
