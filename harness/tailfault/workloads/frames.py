"""The images that cameras send: the user's own, checked before the run, or real JPEGs made to a size."""

import functools
import io
import math
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tailfault import units
from tailfault.errors import BadInput
from tailfault.workloads.files import InputFile

MAX_FRAMES = 20_000
MAX_FRAMES_BYTES = 128_000_000
GENERATED_FRAMES = 6

_SUFFIXES = (".jpg", ".jpeg", ".png")
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")


class Frames(NamedTuple):
    images: tuple[bytes, ...]
    notes: tuple[str, ...] = ()


def read_frames(folder: Path) -> Frames:
    entries = _visible_entries(folder) if folder.is_dir() else [folder]
    paths = [path for path in entries if path.suffix.lower() in _SUFFIXES]
    if not paths:
        raise BadInput(f"{folder}: found no .jpg, .jpeg or .png file; name a folder that holds some directly")
    if len(paths) > MAX_FRAMES:
        raise BadInput(f"{folder}: {len(paths):,} frames are over the limit of {MAX_FRAMES:,}; keep a sample")
    files = tuple(InputFile.at(path, MAX_FRAMES_BYTES) for path in paths)
    total = sum(file.size for file in files)
    if total > MAX_FRAMES_BYTES:
        raise BadInput(
            f"{folder}: frames are held in memory, and these {units.SIZE.format(total, 3)} are over the "
            f"limit of {units.SIZE.format(MAX_FRAMES_BYTES)}; keep a sample"
        )
    others = [path.name for path in entries if path.suffix.lower() not in _SUFFIXES]
    if not others:
        return Frames(_checked_images(files))
    more = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
    note = f"Only JPEG and PNG files in {folder.name} are sent, which leaves out {others[0]}{more}."
    return Frames(_checked_images(files), (note,))


@functools.lru_cache(maxsize=8)
def generate_frames(size_bytes: float) -> Frames:
    """Blurred colour fields, at whatever resolution makes them about this large."""
    width = math.sqrt(size_bytes * 12)
    for _ in range(4):
        width *= math.sqrt(size_bytes / len(_colour_field(width, 0)))
    return Frames(tuple(_colour_field(width, number) for number in range(GENERATED_FRAMES)))


def _colour_field(width: float, number: int) -> bytes:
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
        raise BadInput(f"{folder}: {error.strerror}") from error
    return [path for path in entries if not path.name.startswith(".") and path.name.lower() not in _LITTER]


@functools.lru_cache(maxsize=8)
def _checked_images(files: tuple[InputFile, ...]) -> tuple[bytes, ...]:
    return tuple(map(_checked_image, files))


def _checked_image(file: InputFile) -> bytes:
    data = file.read()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(io.BytesIO(data), formats=("JPEG", "PNG")) as image:
                image.draft(None, (1, 1))  # reads all of a JPEG, but decodes it at an eighth of the size
                image.load()
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise BadInput(f"{file.path}: this image has too many pixels to be a frame; scale it down") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise BadInput(f"{file.path}: this is not a whole JPEG or PNG image; replace or remove it") from error
    return data
