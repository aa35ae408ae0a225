"""The vision engine behind KServe's v2 inference protocol. A request is one frame, and is never decoded."""

import struct
import time
from typing import Any

from tailfault import __version__
from tailfault.sim.connection import SERVER, Refusal, Reply, Request, compact, read_object, server_timing
from tailfault.sim.engine import Job, VisionEngine
from tailfault.sim.pacing import Lateness, PacedEngine
from tailfault.sim.settings import SimulatorSettings

_CLASSES = (0, 1, 2, 3, 4)
_OUTPUT = {"name": "simulated_top5", "datatype": "INT64", "shape": [1, len(_CLASSES)]}


class VisionApi:
    def __init__(self, settings: SimulatorSettings, lateness: Lateness) -> None:
        self.paced = PacedEngine(VisionEngine(settings), lateness)
        self._settings = settings

    def describe_server(self, request: Request, reply: Reply) -> None:
        reply.send(
            200, compact({"name": SERVER, "version": __version__, "extensions": ["binary_tensor_data"]})
        )

    def describe_model(self, request: Request, reply: Reply, model: str) -> None:
        inputs = [{"name": "image", "datatype": "BYTES", "shape": [1]}]
        metadata = {"name": model, "versions": ["1"], "platform": SERVER}
        reply.send(200, compact(metadata | {"inputs": inputs, "outputs": [_OUTPUT]}))

    def model_ready(self, request: Request, reply: Reply, model: str) -> None:
        reply.send(200, compact({"name": model, "ready": True}))

    def infer(self, request: Request, reply: Reply, model: str) -> None:
        asked = _read_inference(request)
        answer: dict[str, object] = {"model_name": model, "parameters": {"simulated": True}}
        if isinstance(asked.get("id"), str):
            answer["id"] = asked["id"]
        send = _send_binary if _wants_binary(asked) else _send_json
        frame = Job(arrived_s=time.monotonic())

        def on_done() -> None:
            send(reply, answer, server_timing(frame.queue_s, frame.compute_s))

        if not self.paced.submit(frame, on_done):
            raise Refusal(
                503, f"the simulated server's queue of {self._settings.vision_max_queue} frames is full"
            )
        reply.on_abandoned = lambda: self.paced.abandon(frame)


def _send_json(reply: Reply, answer: dict[str, object], timing: str) -> None:
    reply.send(200, compact(answer | {"outputs": [_OUTPUT | {"data": _CLASSES}]}), extra=timing)


def _send_binary(reply: Reply, answer: dict[str, object], timing: str) -> None:
    tensor = struct.pack(f"<{len(_CLASSES)}q", *_CLASSES)
    header = compact(answer | {"outputs": [_OUTPUT | {"parameters": {"binary_data_size": len(tensor)}}]})
    extra = f"Inference-Header-Content-Length: {len(header)}\r\n{timing}"
    reply.send(200, header + tensor, "application/octet-stream", extra)


def _read_inference(request: Request) -> dict[str, Any]:
    """Checks the framing as a real server does, so that a client's mistake does not pass unseen."""
    header_bytes = _header_length(request)
    asked = read_object(request.body[:header_bytes])
    inputs = asked.get("inputs")
    if not isinstance(inputs, list) or not inputs:
        raise Refusal(400, "inputs must be a list of one or more tensors")
    declared = sum(_binary_size(tensor) for tensor in inputs)
    sent = len(request.body) - header_bytes
    if declared != sent:
        raise Refusal(400, f"the inputs declare {declared} binary bytes, but {sent} follow the header")
    return asked


def _header_length(request: Request) -> int:
    written = request.headers.get(b"inference-header-content-length", b"%d" % len(request.body)).strip()
    if not written.isdigit() or len(written) > 20 or int(written) > len(request.body):
        raise Refusal(400, "Inference-Header-Content-Length must be a length within the body")
    return int(written)


def _binary_size(tensor: object) -> int:
    if not isinstance(tensor, dict) or not {"name", "shape", "datatype"} <= tensor.keys():
        raise Refusal(400, "each input needs a name, a shape and a datatype")
    size = _parameter(tensor, "binary_data_size")
    if type(size) is int and size >= 0:
        return size
    if size is None and "data" in tensor:
        return 0
    raise Refusal(400, "each input needs data, or a binary_data_size in bytes")


def _wants_binary(asked: dict[str, Any]) -> bool:
    outputs = asked.get("outputs")
    by_output = isinstance(outputs, list) and any(_parameter(output, "binary_data") for output in outputs)
    return by_output or bool(_parameter(asked, "binary_data_output"))


def _parameter(holder: object, name: str) -> object:
    parameters = holder.get("parameters") if isinstance(holder, dict) else None
    return parameters.get(name) if isinstance(parameters, dict) else None
