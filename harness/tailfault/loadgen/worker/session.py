"""Does what the controller says, in order: preflight, load, start and perhaps stop. Ends when it hangs up."""

import sys
import time

import gevent

from tailfault.agent.kernel.processes import ask_for_a_short_slice
from tailfault.loadgen.sockets import SEAT, PortRange, allow_all_descriptors
from tailfault.loadgen.worker.cast import Cast, Unroutable
from tailfault.loadgen.worker.knock import knock
from tailfault.loadgen.worker.ledger import Ledger
from tailfault.loadgen.worker.pipe import Message, Pipe
from tailfault.loadgen.worker.run import Run
from tailfault.loadgen.worker.sender import Sender
from tailfault.workloads.script import to_column


class Session:
    def __init__(self) -> None:
        self._pipe = Pipe(on_hang_up=sys.exit)
        self._cast = Cast()
        self._senders: list[Sender] = []
        self._run: Run | None = None

    def serve(self) -> None:
        while True:
            self._obey(self._pipe.receive())

    def _obey(self, message: Message) -> None:
        if message["type"] == "clock":
            self._pipe.send({"type": "clock", "now": time.monotonic()})
        elif message["type"] == "seat":
            SEAT.worker, SEAT.workers = message["worker"], message["workers"]
            SEAT.usual_ports = PortRange(0, 1) if message["confined"] else None
        elif message["type"] == "follow":
            self._follow(message)
        elif message["type"] == "preflight":
            results = self._cast.preflight(message["jobs"], message["most_addresses"])
            addresses = [[*named, found] for named, found in SEAT.addresses.items()]
            self._pipe.send({"type": "preflight", "results": results, "addresses": addresses})
        elif message["type"] == "load":
            self._load(message["jobs"], message["has_master"])
        elif self._run is None:
            self._pipe.send({"type": "error", "message": "it was told to run before it was given a load"})
        elif message["type"] == "schedule":
            for sender, part in zip(self._senders, message["workloads"], strict=True):
                sender.extend(to_column(part["due_s"], "d"), to_column(part["indexes"]), message["until_s"])
        elif message["type"] == "start":
            self._run.start(message["zero"], message["edges_s"])
        else:
            self._run.stop()

    def _follow(self, message: Message) -> None:
        """Takes the first worker's routes, and tries them without sending a request."""
        for host, port, found in message["addresses"]:
            SEAT.addresses[host, port] = [tuple(address) for address in found]
        knocks = {name: gevent.spawn(knock, *door) for name, door in message["doors"].items()}
        self._pipe.send({"type": "followed", "problems": {name: each.get() for name, each in knocks.items()}})

    def _load(self, jobs: list[Message], has_master: bool) -> None:
        ledger = Ledger()
        try:
            callers = self._cast.callers(jobs, ledger)
        except Unroutable as error:
            self._pipe.send({"type": "error", "message": str(error)})
            return
        self._senders = [Sender(number, caller, ledger) for number, caller in enumerate(callers)]
        duration_s = max(job["duration_s"] for job in jobs)
        self._run = Run(self._senders, ledger, duration_s, self._pipe, has_master)
        self._pipe.send({"type": "ready"})


def main() -> None:
    allow_all_descriptors()
    ask_for_a_short_slice()
    # gevent would print a callback's error and carry on, a record short. This makes it end the worker.
    gevent.get_hub().SYSTEM_ERROR += (Exception,)
    Session().serve()
