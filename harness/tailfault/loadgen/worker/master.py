"""Locust's master, as a process of its own: it enrols the workers, spawns their users and sums their figures.

It is no part of a measurement. Records go from each worker straight to the controller.
"""

import locust  # noqa: F401  (first, because it must patch `ssl` before anything else imports that)

# isort: split
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import gevent
from locust.env import Environment
from locust.runners import WorkerNode

from tailfault.loadgen.worker.pipe import Pipe
from tailfault.loadgen.worker.transport import lay_line
from tailfault.loadgen.worker.web import serve_page


class _Placement:
    """A dispatcher of users. Locust's own shares them out, but every worker needs one for each workload."""

    dispatch_in_progress = False

    def __init__(self, users: dict[str, dict[str, int]]) -> None:
        self._users = users

    def __iter__(self) -> Iterator[dict[str, dict[str, int]]]:
        yield self._users

    def new_dispatch(self, **_: Any) -> None:
        """The placement is the same every time."""

    def add_worker(self, worker_node: WorkerNode) -> None:
        """One that was slow to answer has kept its share of the schedule."""

    def remove_worker(self, worker_node: WorkerNode) -> None:
        """No other takes over its share: the controller ends a run that has lost a worker."""


class Master:
    def __init__(self) -> None:
        self._pipe = Pipe(on_hang_up=sys.exit)
        self._line = lay_line(self._pipe)
        self._environment = Environment()
        self._runner = self._environment.create_master_runner()

    def serve(self) -> None:
        while True:
            message = self._pipe.receive()
            if message["type"] == "web":
                self._show(message["port"])
            else:
                self._spawn(message["workloads"])

    def _show(self, port: int) -> None:
        try:
            self._pipe.send({"type": "web", "port": serve_page(self._environment, port)})
        except OSError as error:
            self._pipe.send({"type": "web", "problem": str(error.strerror).partition(":")[0]})

    def _spawn(self, workloads: Sequence[int]) -> None:
        """`workloads` says how many scheduled ones each worker has."""
        while len(self._runner.clients) < len(workloads):
            gevent.sleep(0.01)
        names = [f"Workload{number}" for number in range(max(workloads))]
        users = {
            client: dict.fromkeys(names[: workloads[self._line.worker_number(client)]], 1)
            for client in self._runner.clients
        }
        # Locust sums the users by name, and expects the first worker's names of every worker.
        ordered = dict(sorted(users.items(), key=lambda entry: len(entry[1])))
        vars(self._environment)["dispatcher_class"] = lambda **_: _Placement(ordered)
        self._runner.start(sum(workloads), spawn_rate=1)


if __name__ == "__main__":
    Master().serve()
