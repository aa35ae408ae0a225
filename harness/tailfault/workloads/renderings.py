"""What a decoded picture is turned into before the run: a JPEG, or the tensor that a model takes."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from PIL import Image

DEFAULT_QUALITY = 80
MAX_SIDE = 8192
MAX_TENSOR_VALUES = 25_000_000
"""A 4K frame in colour just fits."""

Layout = Literal["NCHW", "NHWC"]
DEFAULT_SHAPES = {"NCHW": (1, 3, 224, 224), "NHWC": (1, 224, 224, 3)}

_MODES = {1: "L", 3: "RGB"}
_FLOATS = {"FP16": "<f2", "FP32": "<f4"}


@dataclass(frozen=True)
class Jpeg:
    size: tuple[int, int] | None = None
    """Width and height. None keeps the picture's own."""
    quality: int = DEFAULT_QUALITY

    def render(self, picture: Image.Image) -> bytes:
        encoded = io.BytesIO()
        _fitted(picture, "RGB", self.size or picture.size).save(encoded, "JPEG", quality=self.quality)
        return encoded.getvalue()


@dataclass(frozen=True)
class Tensor:
    """Raises ValueError, with a message for the user, if the shape cannot hold one picture."""

    datatype: str
    shape: tuple[int, ...]
    layout: Layout
    as_json: bool
    """A flat list of numbers, in place of little-endian bytes."""

    def __post_init__(self) -> None:
        example = list(DEFAULT_SHAPES[self.layout])
        if len(self.shape) not in (3, 4) or math.prod(self.shape[:-3]) != 1:
            raise ValueError(f"must hold one frame, such as {example} or {example[1:]}")
        channels, _, _ = self._sides()
        if channels not in _MODES:
            raise ValueError(
                f"has {channels} channels in the layout {self.layout}, and a frame has 1 or 3;"
                f" write one such as {example}, or change `layout`"
            )
        if math.prod(self.shape) > MAX_TENSOR_VALUES:
            raise ValueError(
                f"is over the limit of {MAX_TENSOR_VALUES:,} values in a tensor; make it smaller"
            )

    def render(self, picture: Image.Image) -> bytes:
        channels, height, width = self._sides()
        levels = np.asarray(_fitted(picture, _MODES[channels], (width, height))).reshape(height, width, -1)
        if self.layout == "NCHW":
            levels = levels.transpose(2, 0, 1)
        values = np.arange(256, dtype=np.uint8)
        if self.datatype in _FLOATS:
            values = (values / 255).astype(_FLOATS[self.datatype])
        if not self.as_json:
            return values.take(levels).tobytes()
        written = np.array([repr(value) for value in values.tolist()], dtype=object)
        return f"[{','.join(written[levels.ravel()])}]".encode()

    def _sides(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        first, second, third = self.shape[-3:]
        return (first, second, third) if self.layout == "NCHW" else (third, first, second)


Rendering = Jpeg | Tensor


def _fitted(picture: Image.Image, mode: str, size: tuple[int, int]) -> Image.Image:
    from PIL import Image

    if picture.mode.startswith("I"):  # 16-bit grey, as thermal cameras save it, which `convert` would clip
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    elif picture.mode == "P":
        picture = picture.convert("RGBA")
    return picture.convert(mode).resize(size, Image.Resampling.BILINEAR)
