"""Does what the controller says, in order: preflight, load, start and perhaps stop. Ends when it hangs up."""

import os
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import gevent

from tailfault.loadgen import sockets
from tailfault.loadgen.worker.knock import knock
from tailfault.loadgen.worker.locustfile.discretion import Discretion
from tailfault.loadgen.worker.locustfile.fence import fence_in
from tailfault.loadgen.worker.locustfile.loading import Unusable, environment_of
from tailfault.loadgen.worker.locustfile.redirect import redirect
from tailfault.loadgen.worker.locustfile.run import Run
from tailfault.loadgen.worker.pipe import Message, Pipe

_MOST_ADDRESSES = 4
_DEFAULT_PORTS = {"http": 80, "https": 443}


def main() -> None:
    sockets.allow_all_descriptors()
    pipe = _private_pipe()
    order = pipe.receive()
    route = _route(order)
    pinned = route["address"] or order["address"]
    fence_in([_host(order), pinned[0], *order["other_hosts"]])
    discretion = Discretion(order["secrets"])
    try:
        environment, notes = environment_of(
            Path(order["file"]), order["url"], order["users"], order["spawn_rate"]
        )
    except Unusable as error:
        discretion.read_environment()
        place, colon, cause = str(error).partition(": ")
        pipe.send({"type": "preflight", "refusal": place + colon + discretion.safe(cause)})
        pipe.receive()
        return
    discretion.read_environment()  # the file may have added to it, as from a .env
    pipe.send({"type": "preflight", "notes": notes, **route})
    _serve(pipe, Run(environment, order, pipe, discretion))


def _serve(pipe: Pipe, run: Run) -> None:
    load = pipe.receive()
    if load["has_master"]:
        run.report_to_master()
    pipe.send({"type": "ready"})
    while True:
        message = pipe.receive()
        if message["type"] == "clock":
            pipe.send({"type": "clock", "now": time.monotonic()})
        elif message["type"] == "start":
            playing = gevent.spawn(run.play, message["zero"], load["duration_s"])
            playing.link_exception(
                lambda failed: pipe.send({"type": "error", "message": repr(failed.exception)})
            )
        else:
            run.stop()


def _private_pipe() -> Pipe:
    """The locustfile gets an empty input, and what it prints goes to the error stream."""
    source, sink = os.dup(0), os.dup(1)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return Pipe(_leave, source, sink)


def _leave() -> None:
    """At once: a user's code may catch SystemExit, or have threads that Python would wait for."""
    sys.stdout.flush()
    os._exit(0)


def _host(order: Message) -> str:
    host: str = urlsplit(order["url"]).hostname or ""
    return host.encode("idna").decode()


def _route(order: Message) -> Message:
    """Pins the host to one address that takes connections, so that the agents know its packets."""
    host, port = order["address"]
    try:
        addresses = sockets.resolve(host, port)[:_MOST_ADDRESSES]
    except OSError as error:
        return {
            "problem": f"could not resolve {host}: {error.strerror}",
            "address": None,
            "source_ports": None,
        }
    for address in addresses:
        if not (problem := knock(*address[:2])):
            break
    share = order["port_share"]
    ports = sockets.PortRange(share[0], share[1], sockets.LOCUSTFILE_PORTS) if share else None
    url = urlsplit(order["url"])
    redirect(_host(order), url.port or _DEFAULT_PORTS[url.scheme], address, ports)
    return {
        "problem": problem,
        "address": address[:2],
        "source_ports": ports and (ports.ports[0], ports.ports[-1]),
    }
