"""The simulator's Prometheus metrics, gathered when scraped so that serving a token pays nothing for them."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailfault.sim.engine import Engine
from tailfault.sim.kserve import VisionApi
from tailfault.sim.openai_chat import ChatApi
from tailfault.sim.pacing import PacedEngine

_GAUGES: dict[str, tuple[str, Callable[[Engine[Any]], int]]] = {
    "requests_running": ("Requests in the batch.", lambda engine: len(engine.running)),
    "requests_waiting": ("Requests in the queue.", lambda engine: len(engine.waiting)),
    "batch_size": ("Requests that the step under way began with.", lambda engine: engine.batch_size),
}
_REQUEST_COUNTERS = {
    "completed": "Requests answered in full.",
    "rejected": "Requests refused because the queue was full.",
    "abandoned": "Requests dropped because their client went away.",
}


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
