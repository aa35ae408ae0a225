"""The CPU that a worker spends on each request, against a trivial server on loopback. Linux only.

python benchmarks/request_cost.py [--rate N] [--seconds N]
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import socket
import time
from pathlib import Path
from typing import cast

from tailfault.loadgen.generator import Generator, Job
from tailfault.nodes.child import Child
from tailfault.nodes.node import LocalNode
from tailfault.workloads.kinds import WORKLOAD_KINDS
from tailfault.workloads.workload import Grid

HEADERS = {"plain": b"", "timed": b"Server-Timing: queue;dur=0.01, compute;dur=0.02\r\n"}


class Trivial(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        header = HEADERS["timed" if data.startswith(b"GET /timed") else "plain"]
        self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n%b\r\nok" % header)


def serve(listener: socket.socket) -> None:
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(loop.create_server(Trivial, sock=listener, backlog=4096))
    loop.run_until_complete(server.serve_forever())


def cpu_s(child: Child) -> float:
    return int(Path(f"/proc/{child.process.pid}/schedstat").read_text().split()[0]) / 1e9


def cost_us(url: str, rate: int, seconds: float) -> float:
    children: list[Child] = []

    class Watched(LocalNode):
        def start(self, role: str, module: str) -> Child:
            children.append(super().start(role, module))
            return children[-1]

    workload = WORKLOAD_KINDS["http"].model_validate(
        {"url": url, "rate": f"{rate}/s", "arrivals": "constant"}
    )
    with contextlib.closing(Generator(Watched())) as generator:
        generator.load([Job(workload.traffic("cost", 1.0, Grid(seconds), seed=1), None)])
        before_s, answered = cpu_s(children[0]), 0
        generator.start(time.monotonic() + 0.1, ())
        while True:
            time.sleep(0.1)
            harvest = generator.poll()
            answered += harvest.requests["outcome"].to_pylist().count("ok")
            if harvest.finished:
                return (cpu_s(children[0]) - before_s) / answered * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=5000)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.Process(target=serve, args=(listener,), daemon=True).start()
    for name in HEADERS:
        cost = cost_us(f"http://127.0.0.1:{listener.getsockname()[1]}/{name}", options.rate, options.seconds)
        print(f"{name}: {cost:.1f} us a request, {1e6 / cost:,.0f} requests a CPU-second")


if __name__ == "__main__":
    main()
