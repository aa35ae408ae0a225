"""Decides where each workload connects, once and before the run, and tries it with a single request."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from gevent.event import Event

from tailfault.loadgen import sockets
from tailfault.loadgen.protocols.chat_stream import ChatStream
from tailfault.loadgen.worker.connection import Pool
from tailfault.loadgen.worker.exchange import Exchange, Order
from tailfault.loadgen.worker.pipe import Message
from tailfault.records import Outcome

if TYPE_CHECKING:
    from tailfault.loadgen.worker.grpc_pool import GrpcPool

AnyPool: TypeAlias = "Pool | GrpcPool"


@dataclass
class Route:
    addresses: list[sockets.Address]
    """Empty when the host's name did not resolve; `problem` then says why."""
    problem: str | None = None
    pool: "AnyPool | None" = None


def plan_routes(jobs: Sequence[Message]) -> list[Route]:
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


def preflight(
    order: Order,
    route: Route,
    most_addresses: int,
    before_sending: Callable[[Exchange], None] = lambda _: None,
) -> dict[str, Any]:
    """Moves on to a host's next address only while the request has not left, so a server sees it once."""
    pool = route.pool
    if pool is None:
        unknown = dict.fromkeys(("status", "ttft_s", "tokens", "address", "source_ports"))
        return {"outcome": Outcome.CONNECT_ERROR, "message": route.problem, "latency_s": 0.0, **unknown}

    failures = []
    for pool.address in route.addresses[:most_addresses]:
        exchange = _try_once(order, pool, before_sending)
        if exchange.sent or exchange.outcome is Outcome.TLS_ERROR:
            break
        failures.append(exchange)
    else:
        pool.address, exchange = route.addresses[0], failures[0]

    stream = exchange.answer.stream
    first_token = stream.first_token_s if stream else None
    return {
        "outcome": exchange.outcome,
        "status": exchange.answer.status,
        "message": exchange.message,
        "latency_s": exchange.ended - exchange.due,
        "ttft_s": None if first_token is None else first_token - exchange.due,
        "tokens": stream and _tokens_of(stream),
        "address": pool.address[:2],
        "source_ports": (pool.ports.ports[0], pool.ports.ports[-1]) if pool.ports else None,
    }


def _tokens_of(stream: ChatStream) -> dict[str, Any]:
    return {
        "input": stream.input_tokens,
        "cached": stream.cached_tokens,
        "output": stream.counted_tokens,
        "chunks": stream.times.chunks,
        "has_pace": stream.tpot_s is not None,
        "ran_out_unseen": stream.ran_out_unseen,
    }


def _kind_of_pool(protocol: str) -> type[AnyPool]:
    if protocol != "grpc":
        return Pool
    from tailfault.loadgen.worker.grpc_pool import GrpcPool  # h2 is an extra

    return GrpcPool


def _resolve(host: str, port: int) -> Route:
    try:
        return Route(sockets.resolve(host, port))
    except OSError as error:
        return Route([], f"could not resolve {host}: {error.strerror}")


def _try_once(order: Order, pool: AnyPool, before_sending: Callable[[Exchange], None]) -> Exchange:
    over = Event()
    request = order.script.request(0, secrets.randbits(32))
    now = time.monotonic()
    stream = ChatStream() if order.streams else None
    exchange = Exchange(order, 0, request, now, now, stream, lambda _: over.set())
    before_sending(exchange)
    pool.send(exchange)
    over.wait(order.timeout_s)
    if exchange.answer.verdict is None:
        exchange.time_out(time.monotonic())
    return exchange
