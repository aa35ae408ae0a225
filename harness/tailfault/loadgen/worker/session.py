"""Does what the controller says, in order: preflight, load, start and perhaps stop. Ends when it hangs up."""

import sys

import gevent

from tailfault.loadgen.sockets import allow_all_descriptors
from tailfault.loadgen.worker.exchange import Order
from tailfault.loadgen.worker.ledger import Ledger
from tailfault.loadgen.worker.pipe import Message, Pipe
from tailfault.loadgen.worker.routes import Route, plan_routes, preflight
from tailfault.loadgen.worker.run import Run
from tailfault.loadgen.worker.sender import Sender
from tailfault.workloads.script import to_column


class Session:
    def __init__(self) -> None:
        self._pipe = Pipe(on_hang_up=sys.exit)
        self._routes: dict[str, Route] = {}
        self._run: Run | None = None

    def serve(self) -> None:
        while True:
            self._obey(self._pipe.receive())

    def _obey(self, message: Message) -> None:
        if message["type"] == "preflight":
            self._preflight(message["jobs"], message["most_addresses"])
        elif message["type"] == "load":
            self._load(message["jobs"])
        elif self._run is None:
            self._pipe.send({"type": "error", "message": "it was told to run before it was given a load"})
        elif message["type"] == "start":
            self._run.start(message["zero"], message["edges_s"])
        else:
            self._run.stop()

    def _preflight(self, jobs: list[Message], most_addresses: int) -> None:
        trials = [
            gevent.spawn(preflight, Order.from_message(job), route, most_addresses)
            for job, route in zip(jobs, self._routes_for(jobs), strict=True)
        ]
        self._pipe.send({"type": "preflight", "results": [trial.get() for trial in trials]})

    def _load(self, jobs: list[Message]) -> None:
        ledger = Ledger()
        senders = []
        for number, (job, route) in enumerate(zip(jobs, self._routes_for(jobs), strict=True)):
            if route.pool is None:
                self._pipe.send({"type": "error", "message": f"{job['name']}: {route.problem}"})
                return
            due_s = to_column(job["due_s"], "d")
            senders.append(Sender(number, Order.from_message(job), due_s, route.pool, ledger))
        self._run = Run(senders, ledger, max(job["duration_s"] for job in jobs), self._pipe)
        self._pipe.send({"type": "ready"})

    def _routes_for(self, jobs: list[Message]) -> list[Route]:
        """A route outlives its preflight, with the address that answered and its open connection."""
        keys = [repr((job["name"], job["address"], job["tls_name"])) for job in jobs]
        if not all(key in self._routes for key in keys):
            self._routes = dict(zip(keys, plan_routes(jobs), strict=True))
        return [self._routes[key] for key in keys]


def main() -> None:
    allow_all_descriptors()
    # gevent would print a callback's error and carry on, a record short. This makes it end the worker.
    gevent.get_hub().SYSTEM_ERROR += (Exception,)
    Session().serve()
