"""A user's own web server, on loopback, that remembers what reached it."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def web_server(status=200, think_s=0.0):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            server.arrivals.append(self.path)
            server.hosts.add(self.headers["Host"])
            time.sleep(think_s)
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128  # past it, a new connection waits a second

    with Server(("127.0.0.1", 0), Handler) as server:
        server.port, server.arrivals, server.hosts = server.server_address[1], [], set()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
