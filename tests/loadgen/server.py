"""A loopback server that answers as each test's script says, a thread to a connection."""

import contextlib
import json
import socket
import threading
import time
from dataclasses import dataclass

STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
DONE = b"data: [DONE]\n\n"


def event(payload):
    return b"data: %b\n\n" % json.dumps(payload, ensure_ascii=False).encode()


def delta(finish_reason=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]})


def token(text="word"):
    return delta(content=text)


def usage(completion_tokens, **more):
    return event({"choices": [], "usage": {"completion_tokens": completion_tokens, **more}})


FINISH = delta(finish_reason="stop")


@dataclass
class Call:
    """One request that the server has taken, and the means to answer it."""

    socket: socket.socket
    line: str
    headers: dict[str, str]
    body: bytes
    peer_port: int
    at: float
    hung_up: bool = False

    def send(self, data):
        self.socket.sendall(data)

    def reply(self, body=b"ok", status=200):
        self.send(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body))

    def stream(self, *steps, chunked=True, end=True):
        """A step is bytes to send, or seconds to wait."""
        self.send(STREAM_HEAD + (b"Transfer-Encoding: chunked\r\n\r\n" if chunked else b"\r\n"))
        for step in steps:
            if isinstance(step, bytes):
                self.send(b"%x\r\n%b\r\n" % (len(step), step) if chunked else step)
            else:
                time.sleep(step)
        if chunked and end:
            self.send(b"0\r\n\r\n")
        else:
            self.hang_up()

    def hang_up(self):
        self.hung_up = True

    def wait_for_close(self):
        self.socket.recv(1)
        self.hang_up()


class Server:
    def __init__(self, script, tls=None, idle_s=None):
        self.calls = []
        self._script = script
        self._tls = tls
        self._idle_s = idle_s
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, peer = self._listener.accept()
                threading.Thread(target=self._converse, args=(connection, peer[1]), daemon=True).start()

    def _converse(self, connection, peer_port):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.enter_context(connection)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = stack.enter_context(self._tls.wrap_socket(connection, server_side=True))
            connection.settimeout(self._idle_s)
            reader = stack.enter_context(connection.makefile("rb"))
            while line := reader.readline().decode().strip():
                headers = {}
                while header := reader.readline().decode().strip():
                    name, _, value = header.partition(": ")
                    headers[name.lower()] = value
                body = reader.read(int(headers.get("content-length", 0)))
                call = Call(connection, line, headers, body, peer_port, time.monotonic())
                self.calls.append(call)
                self._script(call)
                if call.hung_up:
                    return
