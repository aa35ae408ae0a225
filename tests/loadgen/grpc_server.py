"""A loopback HTTP/2 server that answers gRPC calls as each test's script says."""

import contextlib
import socket
import threading
from dataclasses import dataclass, field

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.settings import SettingCodes, Settings

HEADERS = [(":status", "200"), ("content-type", "application/grpc")]
MESSAGE = b"\0\0\0\0\2ok"


@dataclass
class Call:
    connection: "Connection"
    stream_id: int
    headers: dict
    body: bytearray = field(default_factory=bytearray)
    cancelled: bool = False

    def reply(self, data=MESSAGE, trailers=(("grpc-status", "0"),)):
        with self.connection.speaking() as session:
            session.send_headers(self.stream_id, HEADERS)
            session.send_data(self.stream_id, data)
            session.send_headers(self.stream_id, trailers, end_stream=True)

    def refuse(self, headers):
        with self.connection.speaking() as session:
            session.send_headers(self.stream_id, headers, end_stream=True)

    def reset(self, code):
        with self.connection.speaking() as session:
            session.reset_stream(self.stream_id, code)

    def go_away(self, last_stream_id):
        """Written out, since h2 would send nothing after its own."""
        with self.connection.speaking():
            self.connection.socket.sendall(b"\0\0\x08\x07" + bytes(5) + last_stream_id.to_bytes(4) + bytes(4))

    def hang_up(self):
        self.connection.socket.shutdown(socket.SHUT_RDWR)


class Connection:
    def __init__(self, accepted, stream_limit, window):
        self.socket = accepted
        self.peer_port = accepted.getpeername()[1]
        self._window = window
        self._lock = threading.Lock()
        self._session = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))
        self._session.local_settings = Settings(False, {SettingCodes.MAX_CONCURRENT_STREAMS: stream_limit})

    @contextlib.contextmanager
    def speaking(self):
        with self._lock:
            yield self._session
            self.socket.sendall(self._session.data_to_send())

    def calls(self):
        streams = {}
        with self.speaking() as session:
            session.initiate_connection()
            if self._window:
                session.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: self._window})
                session.increment_flow_control_window(self._window)
        while received := self.socket.recv(65536):
            with self.speaking() as session:
                happened = session.receive_data(received)
            for event in happened:
                if isinstance(event, events.RequestReceived):
                    streams[event.stream_id] = Call(self, event.stream_id, dict(event.headers))
                elif isinstance(event, events.DataReceived):
                    streams[event.stream_id].body += event.data
                    with self.speaking() as session:
                        session.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, events.StreamReset):
                    streams[event.stream_id].cancelled = True
                elif isinstance(event, events.StreamEnded):
                    yield streams[event.stream_id]


class GrpcServer:
    """The script is given each call and its number."""

    def __init__(self, script, stream_limit=100, tls=None, window=None):
        self.calls = []
        self._script, self._stream_limit, self._tls = script, stream_limit, tls
        self._window = window
        self._counting = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._converse, args=self._listener.accept()[:1], daemon=True).start()

    def _converse(self, accepted):
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), accepted:
            secured = self._tls.wrap_socket(accepted, server_side=True) if self._tls else accepted
            for call in Connection(secured, self._stream_limit, self._window).calls():
                with self._counting:
                    self.calls.append(call)
                    number = len(self.calls) - 1
                self._script(call, number)
