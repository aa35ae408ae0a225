"""A careless server on loopback: its errors repeat the whole request, with escapes for a terminal."""

import json
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.outputs.inspection import ESCAPES, awkward

_WORD = {"choices": [{"delta": {"content": "yes"}, "finish_reason": "stop"}]}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path = urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        credentials = [value for name, value in self.headers.items() if "hush" in value]
        self.server.heard += [self.path, body, *credentials]
        self.server.seen[path] += 1
        fails = path.startswith("/refuses") or self.server.seen[path] % 4 == 0
        if path == "/api":
            time.sleep(0.3)  # beside which a busy machine's lag leaves its SLO decided
        complaint = " ".join([awkward("error"), ESCAPES, *credentials, self.path, body[-90:]])
        if path.endswith("/completions"):
            event = {"error": {"message": complaint}} if fails else _WORD
            self._answer(200, f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n", "text/event-stream")
        elif fails:
            self._answer(401, complaint, "text/plain")
        elif path == "/metrics":
            self._answer(200, f"depth {self.server.seen[path]}\n", "text/plain")
        else:
            self._answer(200, json.dumps({"token": "hush4711issued"}), "application/json")

    def do_POST(self):
        self.do_GET()

    def _answer(self, status, text, kind):
        self.send_response(status, "\x1b[5m" + self.headers.get("Authorization", ""))
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def careless_server():
    """Every fourth request for a path fails, and every one under /refuses."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.seen, server.heard = f"http://127.0.0.1:{server.server_address[1]}", Counter(), []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
