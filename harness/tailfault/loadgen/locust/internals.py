"""Everything that we take from Locust without its promise: private names, and the patches made to it.

Any minor release can break these, so after an upgrade run `pytest tests/loadgen`. We rely on this:

- `runners.rpc` and `runners.WORKER_REPORT_INTERVAL` are looked up when they are used. `PipeRpc` has the
  methods that runners call on `rpc.Server` and `rpc.Client`.
- A worker runner reads only the `parsed_options` that `join_master` gives it, and its reports to the master
  count its users under `user_classes_count`.
- A master makes its dispatcher with `Environment.dispatcher_class`, and asks no more of it than
  `_FixedDispatcher` has.
- `load_locustfile` returns users and shapes, and `get_parser` fires `init_command_line_parser`.
- Both HTTP clients send through `request`. With `catch_response` it returns a `ResponseContextManager`, which
  holds its event in `request_meta` and fires none if an error ends its `with` block.
- A user is the first argument of its greenlet in `Runner.user_greenlets`, and `User._state` says whether it
  is in a task. `Runner.start` leaves a `spawning_greenlet`, and `stop_timeout` is read at the stop.

Other modules rely on two habits of Locust's: its web UI changes a run only on a POST, and importing it makes
every socket gevent's.
"""

from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gevent
from gevent.event import Event
from locust import LoadTestShape, User, clients, runners
from locust.argument_parser import get_parser
from locust.contrib import fasthttp
from locust.env import Environment
from locust.rpc.protocol import Message as Packet
from locust.runners import Runner, WorkerNode, WorkerRunner
from locust.user.task import LOCUST_STATE_WAITING
from locust.util.load_locustfile import load_locustfile

from tailfault.loadgen.messages import LocustPacket
from tailfault.loadgen.worker.pipe import Pipe

Wrapper = Callable[[Callable[..., Any]], Callable[..., Any]]

_REPORT_S = 1.0


class PipeRpc:
    """Carries what the master and workers say to each other over our standard streams, in place of ZeroMQ.

    The controller passes each message on. So no port is open, and the messages take the control connection,
    which every fault spares.
    """

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._workers: dict[str, int] = {}
        """The controller's number for each of Locust's ids."""

    def send(self, packet: Packet) -> None:
        self._pipe.send(_wrapped(packet))

    def recv(self) -> Packet:
        return _unwrapped(self._pipe.for_locust.get())

    def send_to_client(self, packet: Packet) -> None:
        self._pipe.send(_wrapped(packet, self._workers[packet.node_id]))

    def recv_from_client(self) -> tuple[str, Packet]:
        message = self._pipe.for_locust.get()
        packet = _unwrapped(message)
        self._workers[packet.node_id] = message.worker
        return packet.node_id, packet

    def worker_number(self, client_id: str) -> int:
        return self._workers[client_id]

    def close(self, linger: int | None = None) -> None:
        """The streams last as long as the process."""


def _wrapped(packet: Packet, worker: int = 0) -> LocustPacket:
    return LocustPacket(packet.serialize(), worker)  # type: ignore[no-untyped-call]


def _unwrapped(message: LocustPacket) -> Packet:
    packet: Packet = Packet.unserialize(message.packet)  # type: ignore[no-untyped-call]
    return packet


def replace_rpc(pipe: Pipe) -> PipeRpc:
    """Every master or worker runner that this process makes from now on speaks through the pipe."""
    rpc = PipeRpc(pipe)
    ours = {
        "rpc": SimpleNamespace(Server=lambda *_: rpc, Client=lambda *_: rpc),
        "WORKER_REPORT_INTERVAL": _REPORT_S,
    }
    if not ours.keys() <= vars(runners).keys():  # its master would then listen on every address
        raise SystemExit("this version of Locust is not one that tailfault can use")
    vars(runners).update(ours)
    return rpc


def join_master(environment: Environment, pipe: Pipe) -> WorkerRunner:
    """Returns once the master has had this worker's users spawned."""
    replace_rpc(pipe)
    # Without options, a worker would read them from whatever locust.conf it finds.
    environment.parsed_options = Namespace(web_base_path="", headless=False, tags=None, exclude_tags=None)
    spawned = Event()
    environment.events.spawning_complete.add_listener(lambda **_: spawned.set())  # type: ignore[no-untyped-call]
    runner = environment.create_worker_runner("the controller", 0)
    spawned.wait()
    return runner


def report_to_master(runner: Runner, pipe: Pipe) -> None:
    """Passes a local runner's figures on. A second environment joins, so its users never meet the master."""
    outward = Environment()
    join_master(outward, pipe)

    def count_users(data: dict[str, Any], **_: object) -> None:
        data["user_classes_count"] = runner.user_classes_count

    ours: Any = runner.environment.events
    theirs: Any = outward.events
    ours.request.add_listener(theirs.request.fire)
    theirs.report_to_master.add_listener(count_users)


class _FixedDispatcher:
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


def place_users(environment: Environment, users: dict[str, dict[str, int]]) -> None:
    """Has a master give each worker, by its id, just these numbers of users, and not share them out."""
    # Locust sums the users by name, and expects the first worker's names of every worker.
    ordered = dict(sorted(users.items(), key=lambda entry: len(entry[1])))
    vars(environment)["dispatcher_class"] = lambda **_: _FixedDispatcher(ordered)


def import_locustfile(file: Path) -> tuple[dict[str, type[User]], list[LoadTestShape]]:
    """Its users by name, and its shapes. Raises whatever the file does."""
    return load_locustfile(str(file))


def parse_options(flags: list[str]) -> Namespace:
    """With the options that a locustfile has added, and with no locust.conf. Exits as argparse does."""
    options: Namespace = get_parser(default_config_files=[]).parse_args(flags)
    return options


def wrap_http_clients(request: Wrapper, block_exit: Wrapper) -> None:
    """Wraps each request of `HttpUser` and `FastHttpUser`, and the `__exit__` of an answer's `with` block."""
    for client in (clients.HttpSession, fasthttp.FastHttpSession):
        setattr(client, "request", request(client.request))  # noqa: B010
    for block in (clients.ResponseContextManager, fasthttp.ResponseContextManager):
        setattr(block, "__exit__", block_exit(block.__exit__))  # noqa: B010


def response_of(block: Any) -> Any:
    """The object that a `catch_response` request's event will carry. A user's own block may name none."""
    return block.request_meta.get("response")


def start_users(runner: Runner, users: int, spawn_rate: float) -> Any:
    """Returns the greenlet that spawns them for a local runner."""
    runner.start(users, spawn_rate)
    return runner.spawning_greenlet


def stop_users(runner: Runner, patience_s: float) -> Any:
    """Each may finish its task for this long. Returns the greenlet that waits for them."""
    runner.environment.stop_timeout = patience_s
    return gevent.spawn(runner.stop)


def kill_users(runner: Runner) -> None:
    runner.user_greenlets.kill(block=False)


def users_in_a_task(runner: Runner) -> dict[Any, User]:
    """By greenlet."""
    users = {greenlet: user_of(greenlet) for greenlet in runner.user_greenlets}
    return {
        each: user for each, user in users.items() if user is not None and user._state != LOCUST_STATE_WAITING
    }


def user_of(greenlet: object) -> User | None:
    """None for a greenlet that is no user's own."""
    arguments = getattr(greenlet, "args", ())
    return arguments[0] if arguments and isinstance(arguments[0], User) else None
