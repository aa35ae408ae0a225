"""Locust's master, as a process of its own: it enrols the workers, sums their figures and serves the web UI.

It is no part of a measurement. Records go from each worker straight to the controller.
"""

import locust  # noqa: F401  (first, because it must patch `ssl` before anything else imports that)

# isort: split
import sys

import gevent
from flask import Response, jsonify, request
from gevent.pywsgi import WSGIServer
from locust.env import Environment
from locust.stats import stats_history

from tailfault.loadgen.locust.internals import place_users, replace_rpc
from tailfault.loadgen.messages import EnrolWorkers, ShowWebUi, WebUi
from tailfault.loadgen.worker.pipe import Pipe
from tailfault.wire.messages import Handlers

_LOOPBACK = "127.0.0.1"
_OUR_NAMES = (_LOOPBACK, "localhost")


class LocustMaster:
    def __init__(self) -> None:
        self._pipe = Pipe(on_hang_up=sys.exit)
        self._rpc = replace_rpc(self._pipe)
        self._environment = Environment()
        self._runner = self._environment.create_master_runner()

    def serve(self) -> None:
        handlers: Handlers = dict(
            [ShowWebUi.handled_by(self._on_show), EnrolWorkers.handled_by(self._on_enrol)]
        )
        for order in self._pipe.orders(handlers):
            if answer := handlers[type(order)](order):
                self._pipe.send(answer)

    def _on_show(self, order: ShowWebUi) -> WebUi:
        try:
            return WebUi(_serve_page(self._environment, order.port))
        except OSError as error:
            return WebUi(order.port, problem=str(error.strerror).partition(":")[0])

    def _on_enrol(self, order: EnrolWorkers) -> None:
        workloads = order.workloads
        while len(self._runner.clients) < len(workloads):
            gevent.sleep(0.01)
        names = [f"Workload{number}" for number in range(max(workloads))]
        users = {
            client: dict.fromkeys(names[: workloads[self._rpc.worker_number(client)]], 1)
            for client in self._runner.clients
        }
        place_users(self._environment, users)
        self._runner.start(sum(workloads), spawn_rate=1)


def _serve_page(environment: Environment, port: int) -> int:
    """The web UI, on loopback and read-only. Returns the port, which for 0 is any free one."""
    app = environment.create_web_ui(_LOOPBACK, port, delayed_start=True).app
    assert app is not None
    app.before_request(_refuse_all_but_looking)
    server = WSGIServer((_LOOPBACK, port), app, log=None)
    server.start()
    gevent.spawn(stats_history, environment.runner)
    return int(server.server_port)


def _refuse_all_but_looking() -> tuple[Response, int] | None:
    # Locust lets any site read its answers, and a site's own name can be made to point at loopback.
    is_our_own_page = request.origin in (None, request.host_url[:-1])
    if request.host.partition(":")[0] not in _OUR_NAMES or not is_our_own_page:
        return jsonify(success=False, message="This page is only for a browser on this machine."), 403
    if request.method not in ("GET", "HEAD"):
        return jsonify(success=False, message="This page only watches. Stop the run with Ctrl-C."), 403
    return None


if __name__ == "__main__":
    LocustMaster().serve()
