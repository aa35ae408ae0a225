"""Locust's web UI as a window on a run: on loopback, and with every control refused."""

import gevent
from flask import Response, jsonify, request
from gevent.pywsgi import WSGIServer
from locust.env import Environment
from locust.stats import stats_history

_LOOPBACK = "127.0.0.1"
_OUR_NAMES = (_LOOPBACK, "localhost")
_CONTROLS = ("/swarm", "/stop", "/stats/reset", "/user")
"""Older versions of Locust act on some of these for a mere GET."""


def serve_page(environment: Environment, port: int) -> int:
    """Returns the port, which for 0 is any free one. Raises OSError."""
    app = environment.create_web_ui(_LOOPBACK, port, delayed_start=True).app
    assert app is not None
    app.before_request(_refuse_all_but_looking)
    server = WSGIServer((_LOOPBACK, port), app, log=None)
    server.start()
    gevent.spawn(stats_history, environment.runner)
    return int(server.server_port)


def _refuse_all_but_looking() -> tuple[Response, int] | None:
    # Locust lets any site read its answers, and a site's own name can be made to point at loopback.
    if request.host.partition(":")[0] not in _OUR_NAMES or request.origin not in (
        None,
        request.host_url[:-1],
    ):
        return jsonify(success=False, message="This page is only for a browser on this machine."), 403
    if request.method not in ("GET", "HEAD") or request.path in _CONTROLS:
        return jsonify(success=False, message="This page only watches. Stop the run with Ctrl-C."), 403
    return None
