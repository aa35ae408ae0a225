"""Decides where each call connects and from which ports, once and before the run, and gives it a pool."""

from collections.abc import Sequence
from dataclasses import dataclass

from tailfault.loadgen import sockets
from tailfault.loadgen.worker.http1 import Http1Pool
from tailfault.loadgen.worker.pipe import Message
from tailfault.loadgen.worker.pool import Pool


@dataclass
class Route:
    addresses: list[sockets.Address]
    """Empty when the host's name did not resolve; `problem` then says why."""
    problem: str | None = None
    pool: Pool | None = None


class Router:
    def __init__(self) -> None:
        self._routes: dict[str, Route] = {}

    def routes_for(self, jobs: Sequence[Message]) -> dict[str, Route]:
        """By name of call. One outlives its preflight, with the address that answered and its connection."""
        calls = [call for job in with_diversions(jobs) for call in job.get("stages") or [job]]
        keys = [repr((call["name"], call["address"], call["tls_name"])) for call in calls]
        if not all(key in self._routes for key in keys):
            self._routes = dict(zip(keys, _plan_routes(calls), strict=True))
        return {call["name"]: self._routes[key] for call, key in zip(calls, keys, strict=True)}


def with_diversions(jobs: Sequence[Message]) -> list[Message]:
    return [*jobs, *(each["job"] for job in jobs for each in job.get("diversions", ()) if each["job"])]


def _plan_routes(jobs: Sequence[Message]) -> list[Route]:
    """Workloads that could meet at one address and port each get their own range of local ports."""
    routes = [_resolve(*job["address"]) for job in jobs]
    sharing = [
        position
        for position, route in enumerate(routes)
        if any(other is not route and set(other.addresses) & set(route.addresses) for other in routes)
    ]
    for position, (job, route) in enumerate(zip(jobs, routes, strict=True)):
        ports = sockets.PortRange(sharing.index(position), len(sharing)) if position in sharing else None
        if route.addresses:
            route.pool = _kind_of_pool(job["protocol"])(route.addresses[0], job["tls_name"], ports)
    return routes


def _kind_of_pool(protocol: str) -> type[Pool]:
    if protocol != "grpc":
        return Http1Pool
    from tailfault.loadgen.worker.grpc import GrpcPool  # h2 is an extra

    return GrpcPool


def _resolve(host: str, port: int) -> Route:
    try:
        return Route(sockets.resolve(host, port))
    except OSError as error:
        return Route([], f"could not resolve {host}: {error.strerror}")
