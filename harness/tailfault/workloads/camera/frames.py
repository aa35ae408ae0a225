"""The images that cameras send: the user's own, made ready before the run, or real JPEGs made to a size."""

from __future__ import annotations

import functools
import io
import math
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from tailfault import units
from tailfault.errors import BadInput, reason
from tailfault.inputs.files import COMPRESSED, LFS_POINTER, NOT_TEXT, ZIP, InputFile
from tailfault.installation import needing

if TYPE_CHECKING:
    from PIL import Image

DEFAULT_QUALITY = 80
MAX_SIDE = 8192
MAX_TENSOR_VALUES = 25_000_000
"""A 4K frame in colour just fits."""
MAX_FRAMES = 20_000
MAX_FRAMES_BYTES = 128_000_000
MAX_PIXELS = MAX_SIDE**2
GENERATED_FRAMES = 6

Layout = Literal["NCHW", "NHWC"]
DEFAULT_SHAPES = {"NCHW": (1, 3, 224, 224), "NHWC": (1, 224, 224, 3)}

_MODES = {1: "L", 3: "RGB"}
_FLOATS = {"FP16": "<f2", "FP32": "<f4"}
_MAX_VIDEO_BYTES = 10**12
_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png")
_OTHER_FORMATS = ((8, b"WEBP", "WebP"), (4, b"ftyp", "HEIC, AVIF or MP4"), (0, b"GIF8", "a GIF"))
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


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


class Frames(NamedTuple):
    images: tuple[bytes, ...]
    notes: tuple[str, ...] = ()


def read_frames(
    path: Path, fps: float = 1.0, rendering: Rendering | None = None, memory: float = MAX_FRAMES_BYTES
) -> Frames:
    """From a folder, an image or a video. With no `rendering`, image files stay as they are."""
    if not path.is_dir() and path.suffix.lower() not in _SUFFIXES:
        return _from_video(InputFile.at(path, _MAX_VIDEO_BYTES), fps, rendering or Jpeg(), memory)
    entries = _visible_entries(path) if path.is_dir() else [path]
    paths = [entry for entry in entries if entry.suffix.lower() in _SUFFIXES]
    if not paths:
        raise BadInput(
            f"{path}: found no .jpg, .jpeg or .png file; name a folder that holds some directly, or a video"
        )
    if len(paths) > MAX_FRAMES:
        raise BadInput(f"{path}: {len(paths):,} frames are over the limit of {MAX_FRAMES:,}; keep a sample")
    files = tuple(InputFile.at(each, MAX_FRAMES_BYTES) for each in paths)
    total = sum(file.size for file in files)
    if rendering is None and total > memory:
        raise BadInput(
            f"{path}: frames are held in memory, and these {units.SIZE.format(total, 3)} are over the "
            f"limit of {units.SIZE.format(memory)}; keep a sample, or set a camera's `resize` or `memory`"
        )
    images, notes = _rendered_files(files, rendering, memory) if rendering else Frames(_as_they_are(files))
    if others := [entry.name for entry in entries if entry.suffix.lower() not in _SUFFIXES]:
        more = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
        notes += (f"Only JPEG and PNG files in {path.name} are sent, which leaves out {others[0]}{more}.",)
    return Frames(images, notes)


def render_frames(frames: Frames, rendering: Rendering, memory: float) -> Frames:
    pictures = ((_decoded(Path("a generated frame"), image), 1) for image in frames.images)
    return _rendered(pictures, rendering, memory, "the generated frames")


@functools.lru_cache(maxsize=8)
def generate_frames(size_bytes: float) -> Frames:
    """Blurred colour fields, at whatever resolution makes them about this large."""
    width = math.sqrt(size_bytes * 12)
    for _ in range(4):
        width *= math.sqrt(size_bytes / len(_colour_field(width, 0)))
    return Frames(tuple(_colour_field(width, number) for number in range(GENERATED_FRAMES)))


def _colour_field(width: float, number: int) -> bytes:
    from PIL import Image

    size = (max(16, round(width)), max(9, round(width * 9 / 16)))
    patches = np.random.default_rng(number).integers(0, 256, (size[1] // 9, size[0] // 9, 3), np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC).save(encoded, "JPEG", quality=70)
    return encoded.getvalue()


def _visible_entries(folder: Path) -> list[Path]:
    """In the order that a person would count them: frame2 before frame10."""

    def counted(path: Path) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name.lower()), path.name

    try:
        entries = sorted(folder.iterdir(), key=counted)
    except OSError as error:
        raise BadInput(f"{folder}: {reason(error)}") from error
    return [
        path for path in entries if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILES
    ]


@functools.lru_cache(maxsize=4)
def _from_video(file: InputFile, fps: float, rendering: Rendering, memory: float) -> Frames:
    if file.opening(16).startswith((ZIP, *COMPRESSED)):
        raise BadInput(
            f"{file.path}: this is compressed; unpack it, and name the frames, video or capture in it"
        )
    with needing("video", f"{file.path}: this is no .jpg, .jpeg or .png, and a video"):
        from tailfault.workloads.camera.video import Video
    video = Video(file.path)
    images, notes = _rendered(video.pictures(fps), rendering, memory, file.path.name)
    return Frames(images, (*notes, *video.notes))


@functools.lru_cache(maxsize=4)
def _rendered_files(files: tuple[InputFile, ...], rendering: Rendering, memory: float) -> Frames:
    pictures = ((_decoded(file.path, file.read()), 1) for file in files)
    return _rendered(pictures, rendering, memory, files[0].path.parent.name)


def _rendered(
    pictures: Iterable[tuple[Image.Image, int]], rendering: Rendering, memory: float, source: str
) -> Frames:
    """Each picture comes with the number of times that it is sent in a row, and is held once."""
    images: list[bytes] = []
    held, cap = 0, units.SIZE.format(memory)
    for picture, repeats in pictures:
        image = rendering.render(picture)
        held += len(image)
        if held > memory and not images:
            size = units.SIZE.format(held, 3)
            raise BadInput(f"{source}: one frame of {size} is over the `memory` of {cap}; raise that")
        if held > memory:
            note = f"Only the first {len(images):,} frames of {source} fit the `memory` of {cap}; they loop."
            return Frames(tuple(images), (note,))
        images += [image] * repeats
        if len(images) > MAX_FRAMES:
            note = f"Only the first {MAX_FRAMES:,} frames of {source} are kept; they loop."
            return Frames(tuple(images[:MAX_FRAMES]), (note,))
    return Frames(tuple(images))


@functools.lru_cache(maxsize=8)
def _as_they_are(files: tuple[InputFile, ...]) -> tuple[bytes, ...]:
    images = tuple(file.read() for file in files)
    for file, image in zip(files, images, strict=True):
        _decoded(file.path, image, only_to_check=True)
    return images


def _decoded(path: Path, data: bytes, only_to_check: bool = False) -> Image.Image:
    from PIL import Image

    too_large = BadInput(
        f"{path}: this image has too many pixels, over the limit of {MAX_PIXELS:,}; scale it down"
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG"))
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if only_to_check:
                image.draft(None, (1, 1))  # reads all of a JPEG, but decodes it at an eighth of the size
            image.load()
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise too_large from error
    except (OSError, SyntaxError, ValueError) as error:
        raise BadInput(f"{path}: this is {_what_it_is(data)}") from error
    return image


def _what_it_is(data: bytes) -> str:
    """Browsers and phones save other formats under a name that ends in .jpg."""
    if data.startswith(LFS_POINTER):
        return NOT_TEXT[LFS_POINTER]
    for at, mark, name in _OTHER_FORMATS:
        if data.startswith(mark, at):
            return f"{name}, whatever its name says; convert it to JPEG or PNG"
    return "not a whole JPEG or PNG image; replace or remove it"
