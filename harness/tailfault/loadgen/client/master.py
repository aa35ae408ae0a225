"""The controller's handle on Locust's master, which also passes messages between it and the workers."""

from collections.abc import Sequence

from tailfault.errors import BadInput
from tailfault.loadgen.messages import EnrolWorkers, LocustPacket, ShowWebUi
from tailfault.nodes.node import LocalNode
from tailfault.wire.child import Child

_MASTER = "tailfault.loadgen.locust.master"


class MasterClient:
    """It runs in the user's own network, whatever the lab, so that a browser can reach it."""

    def __init__(self) -> None:
        self._child = LocalNode().start("Locust's master", _MASTER)
        self._workers: list[Child] = []
        self._child.divert(LocustPacket, lambda message: self._workers[message.worker].send(message))

    def show(self, port: int) -> str:
        """Serves the web UI, and returns its URL."""
        answer = self._child.ask(ShowWebUi(port))
        if answer.problem:
            raise BadInput(f"--web: cannot listen on port {port}: {answer.problem}; name another port")
        return f"http://127.0.0.1:{answer.port}"

    def enrol(self, workers: Sequence[tuple[Child, int]]) -> None:
        """Each comes with its number of scheduled workloads. Their users are spawned once all have joined."""
        for worker, _ in workers:
            self._connect(worker)
        self._child.send(EnrolWorkers([workloads for _, workloads in workers]))

    def close(self) -> None:
        self._child.close()

    def _connect(self, worker: Child) -> None:
        number = len(self._workers)
        self._workers.append(worker)
        worker.divert(LocustPacket, lambda message: self._child.send(LocustPacket(message.packet, number)))
