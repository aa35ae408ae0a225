"""The controller's handle on Locust's master, which also passes messages between it and the workers."""

from collections.abc import Sequence

from tailfault.errors import BadInput
from tailfault.nodes.child import Child
from tailfault.nodes.node import LocalNode

_MASTER = "tailfault.loadgen.locust.master"
_START_S = 60.0


class MasterClient:
    """It runs in the user's own network, whatever the lab, so that a browser can reach it."""

    def __init__(self) -> None:
        self._child = LocalNode().start("Locust's master", _MASTER)
        self._workers: list[Child] = []
        self._child.divert("locust", lambda message: self._workers[message["worker"]].send(message))

    def show(self, port: int) -> str:
        """Serves the web UI, and returns its URL."""
        self._child.send({"type": "web", "port": port})
        answer = self._child.expect("web", _START_S)
        if "problem" in answer:
            raise BadInput(f"--web: cannot listen on port {port}: {answer['problem']}; name another port")
        return f"http://127.0.0.1:{answer['port']}"

    def enrol(self, workers: Sequence[tuple[Child, int]]) -> None:
        """Each comes with its number of scheduled workloads. Their users are spawned once all have joined."""
        for worker, _ in workers:
            self._connect(worker)
        self._child.send({"type": "spawn", "workloads": [workloads for _, workloads in workers]})

    def close(self) -> None:
        self._child.close()

    def _connect(self, worker: Child) -> None:
        number = len(self._workers)
        self._workers.append(worker)
        worker.divert("locust", lambda message: self._child.send(message | {"worker": number}))
