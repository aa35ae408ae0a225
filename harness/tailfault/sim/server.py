"""One simulated server: its two engines, its routes and metrics, and the ports that lead to them."""

import asyncio
import re
import socket
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailfault.sim.connection import (
    Http1Protocol,
    ProtocolDetector,
    Request,
    RequestError,
    Response,
    compact,
)
from tailfault.sim.engine import BatchEngine
from tailfault.sim.kserve import VisionApi
from tailfault.sim.openai_chat import ChatApi
from tailfault.sim.pacing import Lateness, PacedEngine
from tailfault.sim.settings import SimulatorSettings

_GAUGES: dict[str, tuple[str, Callable[[BatchEngine[Any]], int]]] = {
    "requests_running": ("Requests in the batch.", lambda engine: len(engine.running)),
    "requests_waiting": ("Requests in the queue.", lambda engine: len(engine.waiting)),
    "batch_size": ("Requests that the step under way began with.", lambda engine: engine.batch_size),
}
_REQUEST_COUNTERS = {
    "completed": "Requests answered in full.",
    "rejected": "Requests refused because the queue was full.",
    "abandoned": "Requests dropped because their client went away.",
}

BACKLOG = 4096
_MODEL = r"/v2/models/([^/]+)(?:/versions/[^/]+)?"


class SimulatorMetrics(Collector):
    def __init__(self, chat: ChatApi, vision: VisionApi) -> None:
        self._chat = chat
        self._engines: dict[str, PacedEngine[Any]] = {"chat": chat.paced, "vision": vision.paced}

    def collect(self) -> Iterator[Metric]:
        for name, (meaning, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"simulated_{name}", meaning, labels=["engine"])
            for label, paced in self._engines.items():
                gauge.add_metric([label], read(paced.engine))
            yield gauge
        for name, meaning in _REQUEST_COUNTERS.items():
            counter = CounterMetricFamily(f"simulated_requests_{name}", meaning, labels=["engine"])
            for label, paced in self._engines.items():
                counter.add_metric([label], getattr(paced, name))
            yield counter
        chat = self._chat
        yield CounterMetricFamily("simulated_prompt_tokens", "Prompt tokens taken in.", chat.prompt_tokens)
        yield CounterMetricFamily(
            "simulated_cached_tokens", "Prompt tokens found cached.", chat.cached_tokens
        )
        yield CounterMetricFamily("simulated_output_tokens", "Answer tokens written.", chat.output_tokens)


class Simulator:
    def __init__(self, settings: SimulatorSettings) -> None:
        self.lateness = Lateness()
        chat = self._chat = ChatApi(settings, self.lateness)
        vision = self._vision = VisionApi(settings, self.lateness)
        self._registry = CollectorRegistry()
        self._registry.register(SimulatorMetrics(chat, vision))
        self._listeners: list[asyncio.Server] = []
        routes: list[tuple[str | None, str, Callable[..., None]]] = [
            ("POST", f"{_MODEL}/infer", vision.infer),
            ("POST", "/predictions/([^/]+)(?:/[^/]+)?", vision.predict),
            *chat.routes,
            (None, "/health", self._health),  # any method: an `http` workload with no url comes here
            ("GET", "/v2/health/live|/v2/health/ready", self._health),
            ("GET", "/metrics", self._metrics),
            ("GET", "/v2", vision.describe_server),
            ("GET", _MODEL, vision.describe_model),
            ("GET", f"{_MODEL}/ready", vision.model_ready),
        ]
        self._routes = [(method, re.compile(path), answer) for method, path, answer in routes]

    async def listen(self, host: str) -> int:
        """Opens one more port, chosen by the kernel."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = await asyncio.get_running_loop().create_server(
            self._detect_protocol, host, 0, family=family, backlog=BACKLOG
        )
        self._listeners.append(listener)
        return int(listener.sockets[0].getsockname()[1])

    def state(self) -> dict[str, dict[str, int]]:
        """The telemetry of each engine that is in use."""
        chat, vision = self._chat.paced.state(), self._vision.paced.state()
        if chat:
            chat["server_tokens"] = self._chat.output_tokens
        return {name: series for name, series in (("chat", chat), ("vision", vision)) if series}

    def _detect_protocol(self) -> ProtocolDetector:
        return ProtocolDetector(self._http1, self._http2)

    def _http1(self) -> asyncio.Protocol:
        return Http1Protocol(self._handle)

    def _http2(self) -> asyncio.Protocol:
        """h2 is an extra. Without it, the client is told that only HTTP/1.1 is spoken."""
        try:
            from tailfault.sim.grpc_connection import GrpcProtocol
        except ImportError:
            return self._http1()
        return GrpcProtocol(self._vision)

    def _handle(self, request: Request, response: Response) -> None:
        try:
            self._route(request, response)
        except RequestError as error:
            detail = {"message": str(error), "type": error.code, "code": error.code}
            speaks_kserve = request.path.startswith("/v2")
            response.send(error.status, compact({"error": str(error) if speaks_kserve else detail}))

    def _route(self, request: Request, response: Response) -> None:
        path = request.path
        for method, pattern, answer in self._routes:
            if match := pattern.fullmatch(path):
                if method and method != request.method.replace("HEAD", "GET"):
                    raise RequestError(405, f"{path} takes {method}, not {request.method}")
                answer(request, response, *map(unquote, match.groups()))
                return
        raise RequestError(404, f"the simulated server has no {path}; try /health", "not_found")

    def _health(self, request: Request, response: Response) -> None:
        response.send(200, b'{"status":"ok","live":true,"ready":true,"simulated":true}')

    def _metrics(self, request: Request, response: Response) -> None:
        response.send(200, generate_latest(self._registry), "text/plain; version=0.0.4; charset=utf-8")
