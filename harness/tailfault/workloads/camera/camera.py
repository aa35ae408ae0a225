"""Cameras that each send frames at a fixed rate to a vision model."""

import dataclasses
import math
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

import numpy as np
from pydantic import BeforeValidator, field_validator, model_validator

from tailfault import redaction
from tailfault.installation import needing
from tailfault.protobuf import MODEL_INFER
from tailfault.settings import Bytes, InputPath, PositiveSeconds, SettingError
from tailfault.wording import counted
from tailfault.workloads.arrivals import arrive, check_volume, random_stream
from tailfault.workloads.camera.frames import (
    DEFAULT_QUALITY,
    DEFAULT_SHAPES,
    MAX_FRAMES_BYTES,
    MAX_SIDE,
    Frames,
    Jpeg,
    Layout,
    Rendering,
    Tensor,
    generate_frames,
    read_frames,
    render_frames,
)
from tailfault.workloads.camera.requests import FrameRequests, Protocol
from tailfault.workloads.fields import ExpectBody, Text, whole_number
from tailfault.workloads.script import FixedScript
from tailfault.workloads.traffic import Envelope, Grid, Rates, Times, Traffic, column
from tailfault.workloads.workload import Workload

DEFAULT_FRAME_BYTES = 12_000
MAX_MEMORY_BYTES = 1_000_000_000

_WIDTH_BY_HEIGHT = re.compile(r"(\d{1,5}) ?[xX\u00d7] ?(\d{1,5})", re.ASCII)


def _is_no_stream(frames: object) -> object:
    """Its message never repeats the URL, in which cameras keep their password."""
    if isinstance(frames, str) and re.match(r"\w+://", frames):
        raise ValueError("is a URL, and tailfault never connects to a camera; record the stream to a file")
    return frames


class Camera(Workload):
    kind: Literal["camera"] = "camera"
    timeout: PositiveSeconds = 1.0
    cameras: Annotated[int, whole_number(1, 100_000)] = 8
    """How many cameras there are at peak. `load` multiplies this, and not `fps`."""
    fps: float = 12.0
    """Frames a second from each camera."""
    frames: Annotated[InputPath, BeforeValidator(_is_no_stream)] | None = None
    """What to send: a folder of JPEG or PNG files, one such file, a video, or a packet capture. By default,
    generated JPEGs."""
    frame_size: Bytes | None = None
    """The approximate size of a generated frame, from 1kB to 4MB. By default, 12kB."""
    sync: Literal["staggered", "burst"] = "staggered"
    """`staggered` spreads the cameras evenly over a frame interval, and `burst` fires them all at once."""
    model: Text = "default"
    """The name of the model to call."""
    model_version: Text | None = None
    """The version of the model to call. By default the server chooses."""
    input_name: Text = "image"
    """The name of the input tensor, or of the form's field for `multipart`."""
    protocol: Protocol = "json"
    """How a frame is sent: KServe v2 as `json`, `binary` or `grpc`; or the image file as `raw` or
    `multipart`."""
    resize: Text | None = None
    """A width and height, such as `640x360`. Frames are stretched to it and become JPEGs."""
    quality: Annotated[int, whole_number(1, 100)] | None = None
    """The JPEG quality, from 1 to 100, of frames that are encoded; by default 80. Setting it re-encodes image
    files too."""
    datatype: Literal["BYTES", "UINT8", "FP16", "FP32"] = "BYTES"
    """`BYTES` sends the image file. `UINT8`, `FP16` and `FP32` send its pixels."""
    shape: tuple[Annotated[int, whole_number(1, MAX_SIDE)], ...] | None = None
    """The tensor's shape, with or without the leading 1. By default `[1]` for `BYTES`, and else one frame of
    224 by 224 in 3 channels."""
    layout: Layout | None = None
    """The order of pixels: `NCHW` (the default) has the channels first, and `NHWC` has them last."""
    memory: Bytes = MAX_FRAMES_BYTES
    """The most memory that the frames may take, up to 1GB."""
    expect_body: ExpectBody | None = None
    """What the answer's body must hold to count as a success. It does not apply to `grpc`."""

    @property
    def is_endless(self) -> bool:
        return True

    def rates(self, load: float) -> Rates:
        return Rates(self.cameras * self.fps, self._cameras_at(load) * self.fps)

    def traffic(self, name: str, load: float, grid: Grid, seed: int) -> Traffic:
        cameras = self._cameras_at(load)
        check_volume(name, cameras * self.fps, grid.duration_s)
        due_s = self._due_s(cameras, grid.duration_s, random_stream(seed, name))

        images, notes = self._frames()
        if not math.isclose(cameras, self.cameras * load):
            notes += (
                f"{load:g}x of {counted(self.cameras, 'camera')} is rounded to {counted(cameras, 'camera')}.",
            )

        envelope = self._addressed(name)
        requests = FrameRequests(
            self.protocol,
            envelope.head,
            self.model,
            self.model_version,
            self.input_name,
            self.datatype,
            self._shape,
        )
        places = {image: place for place, image in enumerate(dict.fromkeys(images))}
        messages = tuple(map(requests.carrying, places))
        playlist = np.array([places[image] for image in images])
        # Each camera plays the frames in order, from a starting point of its own.
        tick, camera = np.divmod(np.arange(len(due_s)), cameras)
        choice = playlist[(tick + camera * max(1, len(images) // cameras)) % len(images)]

        frame_bytes = sum(map(len, images)) / len(images)
        frame = f"{frame_bytes / 1000:,.0f} kB" if frame_bytes >= 950 else f"{frame_bytes:.0f} B"
        together = ", all at once" if self.sync == "burst" else ""
        fleet = f"{counted(cameras, 'camera')} at {self.fps:g} fps{together}"
        return Traffic(
            name=name,
            description=f"{fleet}, {frame} a frame{self._form()}",
            peak_note=f"{counted(self.cameras, 'camera')} at {self.fps:g} fps",
            notes=notes,
            duration_s=grid.duration_s,
            due_s=due_s,
            sources=cameras,
            request_bytes=sum(len(messages[place]) for place in playlist) / len(playlist),
            envelope=envelope,
            script=FixedScript(messages, column(choice)),
            preflight=FixedScript((max(messages, key=len),), column([0])),
            timeout_s=self.timeout,
            expect_body=self.expect_body or ExpectBody(),
            needs_result=True,
        )

    def redacted(self) -> dict[str, Any]:
        saved = super().redacted()
        if self.expect_body:
            saved["expect_body"] = redaction.json_without_secrets(saved["expect_body"])
        return saved

    def _cameras_at(self, load: float) -> int:
        return max(1, math.floor(self.cameras * load + 0.5))

    def _due_s(self, cameras: int, duration_s: float, random: np.random.Generator) -> Times:
        if self.sync == "burst":
            return np.repeat(arrive("constant", self.fps, duration_s, random), cameras)
        return arrive("constant", self.fps * cameras, duration_s, random)

    def _frames(self) -> Frames:
        rendering = self._rendering()
        if self.frames:
            return read_frames(self.frames, self.fps, rendering, self.memory)
        generated = generate_frames(self.frame_size or DEFAULT_FRAME_BYTES)
        return render_frames(generated, rendering, self.memory) if rendering else generated

    def _rendering(self) -> Rendering | None:
        if self.datatype != "BYTES":
            return Tensor(self.datatype, self._shape, self.layout or "NCHW", as_json=self.protocol == "json")
        if self.resize or self.quality:
            return Jpeg(
                _width_and_height(self.resize) if self.resize else None, self.quality or DEFAULT_QUALITY
            )
        return None

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.shape or ((1,) if self.datatype == "BYTES" else DEFAULT_SHAPES[self.layout or "NCHW"])

    def _form(self) -> str:
        tensor = "" if self.datatype == "BYTES" else f" as {self.datatype} {list(self._shape)}"
        ways = {
            "json": "",
            "binary": ", binary",
            "grpc": ", by gRPC",
            "raw": ", raw",
            "multipart": ", multipart",
        }
        return tensor + ways[self.protocol]

    def _addressed(self, name: str) -> Envelope:
        model, version = quote(self.model, safe=""), quote(self.model_version or "", safe="")
        if self.protocol == "grpc":
            with needing("grpc", f"{name}: `protocol: grpc`"):
                import h2  # noqa: F401 (the workers and the simulated server will)
            envelope = self._envelope(name, "POST", self._own_path + MODEL_INFER, {})
            return dataclasses.replace(envelope, protocol="grpc")
        if self.protocol in ("raw", "multipart"):
            path = f"/predictions/{model}" + (version and f"/{version}")
        else:
            path = f"/v2/models/{model}" + (version and f"/versions/{version}") + "/infer"
        return self._envelope(name, "POST", None if self._own_path else path, {})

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

    @field_validator("resize")
    @classmethod
    def _is_a_size(cls, resize: str | None) -> str | None:
        if resize is not None:
            _width_and_height(resize)
        return resize

    @field_validator("memory")
    @classmethod
    def _can_be_held(cls, memory: float) -> float:
        if not 1_000 <= memory <= MAX_MEMORY_BYTES:
            raise ValueError("must be from 1kB to 1GB")
        return memory

    @model_validator(mode="after")
    def _describes_one_form(self) -> Self:
        if self.datatype == "BYTES":
            if self.layout:
                raise SettingError("is for decoded frames; set a `datatype` such as FP32 too", "layout")
            if math.prod(self._shape) != 1:
                raise SettingError("must be [1] or [1, 1] for an image file; else set a `datatype`", "shape")
            return self
        if self.protocol in ("raw", "multipart"):
            raise SettingError(f"needs json, binary or grpc; {self.protocol} sends an image file", "datatype")
        if (self.protocol, self.datatype) == ("json", "FP16"):
            raise SettingError("FP16 has no form in JSON; set `protocol` to binary or grpc", "datatype")
        for key in ("resize", "quality", "frame_size"):
            if getattr(self, key):
                raise SettingError("is for image files; a tensor's size comes from `shape`", key)
        try:
            self._rendering()
        except ValueError as error:
            raise SettingError(str(error), "shape") from None
        return self

    @model_validator(mode="after")
    def _leaves_the_boundary_to_us(self) -> Self:
        if self.protocol == "multipart" and "content-type" in map(str.lower, self.headers):
            raise SettingError("Content-Type names each multipart body's boundary; leave it out", "headers")
        return self

    @model_validator(mode="after")
    def _expects_a_body_only_over_http(self) -> Self:
        if self.protocol == "grpc" and self.expect_body:
            raise SettingError("is for answers over HTTP, and not for `protocol: grpc`", "expect_body")
        return self

    @model_validator(mode="after")
    def _has_one_source_of_frames(self) -> Self:
        if self.frames and self.frame_size:
            raise ValueError("`frame_size` is for generated frames, and `frames` are sent as is; keep one")
        return self


def _width_and_height(written: str) -> tuple[int, int]:
    sides = _WIDTH_BY_HEIGHT.fullmatch(written)
    if not sides or not all(1 <= int(side) <= MAX_SIDE for side in sides.groups()):
        raise ValueError(
            f'"{written}" is not a width and a height up to {MAX_SIDE}; write one such as 640x360'
        )
    return int(sides[1]), int(sides[2])
