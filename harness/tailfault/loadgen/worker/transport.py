"""Carries what Locust's master and workers say to each other over our standard streams, in place of ZeroMQ.

The controller passes each message on. So no port is open, and the messages take the control connection,
which every fault spares.
"""

import base64
from argparse import Namespace
from types import SimpleNamespace

from gevent.event import Event
from locust import runners
from locust.env import Environment
from locust.rpc.protocol import Message as Packet

from tailfault.loadgen.worker.pipe import Message, Pipe
from tailfault.workloads.script import to_text

_REPORT_S = 1.0


class Line:
    """What Locust asks of both its `rpc.Server` and its `rpc.Client`."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._workers: dict[str, int] = {}
        """The controller's number for each of Locust's ids."""

    def send(self, packet: Packet) -> None:
        self._pipe.send(_wrapped(packet))

    def recv(self) -> Packet:
        return _unwrapped(self._pipe.for_locust.get())

    def send_to_client(self, packet: Packet) -> None:
        self._pipe.send(_wrapped(packet) | {"worker": self._workers[packet.node_id]})

    def recv_from_client(self) -> tuple[str, Packet]:
        message = self._pipe.for_locust.get()
        packet = _unwrapped(message)
        self._workers[packet.node_id] = message["worker"]
        return packet.node_id, packet

    def worker_number(self, client_id: str) -> int:
        return self._workers[client_id]

    def close(self, linger: int | None = None) -> None:
        """The streams last as long as the process."""


def lay_line(pipe: Pipe) -> Line:
    """Every master or worker runner that this process makes from now on speaks through the pipe."""
    line = Line(pipe)
    ours = {
        "rpc": SimpleNamespace(Server=lambda *_: line, Client=lambda *_: line),
        "WORKER_REPORT_INTERVAL": _REPORT_S,
    }
    if not ours.keys() <= vars(runners).keys():  # its master would then listen on every address
        raise SystemExit("this version of Locust is not one that tailfault can use")
    vars(runners).update(ours)
    return line


def join_master(environment: Environment, pipe: Pipe) -> runners.WorkerRunner:
    """Returns once the master has had this worker's users spawned."""
    lay_line(pipe)
    # Without options, a worker would read them from whatever locust.conf it finds.
    environment.parsed_options = Namespace(web_base_path="", headless=False, tags=None, exclude_tags=None)
    spawned = Event()
    environment.events.spawning_complete.add_listener(lambda **_: spawned.set())  # type: ignore[no-untyped-call]
    runner = environment.create_worker_runner("the controller", 0)
    spawned.wait()
    return runner


def _wrapped(packet: Packet) -> Message:
    return {"type": "locust", "packet": to_text(packet.serialize())}  # type: ignore[no-untyped-call]


def _unwrapped(message: Message) -> Packet:
    packet: Packet = Packet.unserialize(base64.b64decode(message["packet"]))  # type: ignore[no-untyped-call]
    return packet
