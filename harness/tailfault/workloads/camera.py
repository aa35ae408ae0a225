"""Cameras that each send frames at a fixed rate to a vision model, by the KServe v2 protocol."""

import base64
import json
import math
from typing import Annotated, Literal, Self
from urllib.parse import quote

import numpy as np
from pydantic import field_validator, model_validator

from tailfault.settings import Bytes, InputPath, PositiveSeconds
from tailfault.workloads.arrivals import arrive, check_volume, random_stream
from tailfault.workloads.frames import generate_frames, read_frames
from tailfault.workloads.script import FixedScript, with_body
from tailfault.workloads.traffic import Grid, Rates, Times, Traffic, column
from tailfault.workloads.workload import Text, Workload, whole_number

DEFAULT_FRAME_BYTES = 12_000


class Camera(Workload):
    kind: Literal["camera"] = "camera"
    timeout: PositiveSeconds = 1.0
    cameras: Annotated[int, whole_number(1, 100_000)] = 8
    fps: float = 12.0
    frames: InputPath | None = None
    frame_size: Bytes | None = None
    sync: Literal["staggered", "burst"] = "staggered"
    model: Text = "default"
    input_name: Text = "image"

    def rates(self, load: float) -> Rates:
        return Rates(self.cameras * self.fps, self._cameras_at(load) * self.fps)

    def traffic(self, name: str, load: float, grid: Grid, seed: int) -> Traffic:
        check_volume(name, self.cameras * load * self.fps, grid.duration_s)
        cameras = self._cameras_at(load)
        due_s = self._due_s(cameras, grid.duration_s, random_stream(seed, name))

        size = self.frame_size or DEFAULT_FRAME_BYTES
        images, notes = read_frames(self.frames) if self.frames else generate_frames(size)
        if not math.isclose(cameras, self.cameras * load):
            notes += (f"{load:g}x of {_count(self.cameras)} is rounded to {_count(cameras)}.",)

        path = None if self._own_path else f"/v2/models/{quote(self.model, safe='')}/infer"
        envelope = self._envelope(name, "POST", path, {"Content-Type": "application/json"})
        messages = tuple(with_body(envelope.head, self._body(image)) for image in images)
        # Each camera plays the frames in order, from a starting point of its own.
        tick, camera = np.divmod(np.arange(len(due_s)), cameras)
        choice = (tick + camera * max(1, len(images) // cameras)) % len(images)

        frame_kb = sum(map(len, images)) / len(images) / 1000
        together = ", all at once" if self.sync == "burst" else ""
        return Traffic(
            name=name,
            description=f"{_count(cameras)} at {self.fps:g} fps{together}, {frame_kb:,.0f} kB a frame",
            peak_note=f"{_count(self.cameras)} at {self.fps:g} fps",
            notes=notes,
            duration_s=grid.duration_s,
            due_s=due_s,
            sources=cameras,
            request_bytes=sum(map(len, messages)) / len(messages),
            envelope=envelope,
            script=FixedScript(messages, column(choice)),
            preflight=FixedScript((max(messages, key=len),), column([0])),
            timeout_s=self.timeout,
        )

    def _cameras_at(self, load: float) -> int:
        return max(1, math.floor(self.cameras * load + 0.5))

    def _due_s(self, cameras: int, duration_s: float, random: np.random.Generator) -> Times:
        if self.sync == "burst":
            return np.repeat(arrive("constant", self.fps, duration_s, random), cameras)
        return arrive("constant", self.fps * cameras, duration_s, random)

    def _body(self, image: bytes) -> bytes:
        data = [base64.b64encode(image).decode()]
        tensor = {"name": self.input_name, "shape": [1], "datatype": "BYTES", "data": data}
        return json.dumps({"inputs": [tensor]}, separators=(",", ":")).encode()

    @field_validator("fps", mode="before")
    @classmethod
    def _is_a_frame_rate(cls, fps: object) -> object:
        if isinstance(fps, bool) or not isinstance(fps, int | float) or not 0 < fps <= 1000:
            raise ValueError(f'"{fps}" is not a number above 0 and up to 1,000; write one such as 12')
        return fps

    @field_validator("frame_size")
    @classmethod
    def _can_be_generated(cls, size: float | None) -> float | None:
        if size is not None and not 1_000 <= size <= 4_000_000:
            raise ValueError("must be from 1kB to 4MB; for other sizes give your own `frames`")
        return size

    @model_validator(mode="after")
    def _has_one_source_of_frames(self) -> Self:
        if self.frames and self.frame_size:
            raise ValueError("`frame_size` is for generated frames, and `frames` are sent as is; keep one")
        return self


def _count(cameras: int) -> str:
    return "1 camera" if cameras == 1 else f"{cameras:,} cameras"
