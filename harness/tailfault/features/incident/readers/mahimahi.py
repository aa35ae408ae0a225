"""A Mahimahi link trace, whose every line is a millisecond at which one packet may leave, as a rate."""

import re
from collections.abc import Sequence

import numpy as np

from tailfault.errors import BadInput
from tailfault.features.incident.evidence import MAX_READINGS, FileEvidence, MeasuredSeries
from tailfault.inputs.files import InputFile, Piece
from tailfault.units import BIT_RATE
from tailfault.wording import counted, figure

_PACKET_BITS = 1500 * 8
_STEP_MS = 100
_MILLISECOND = re.compile(r"[0-9]{1,9}")
_LONGEST_MS = MAX_READINGS * _STEP_MS
MAX_TRACE_LINES = 20_000_000


def looks_like_mahimahi(top: Sequence[str]) -> bool:
    """A column of latencies is whole numbers too, but in no order."""
    words = [text.strip() for text in top if text.strip()][:50]
    if not words or not all(map(_MILLISECOND.fullmatch, words)):
        return False
    return list(map(int, words)) == sorted(map(int, words))


def read_mahimahi(file: InputFile) -> FileEvidence:
    packets = np.zeros(MAX_READINGS + 1)
    lines = last_ms = longest_gap_ms = 0
    for piece in file.pieces():
        at_ms = _milliseconds(file, piece, last_ms)
        lines += len(at_ms)
        if len(at_ms):
            longest_gap_ms = max(longest_gap_ms, int(np.diff(at_ms, prepend=last_ms).max()))
            last_ms = int(at_ms[-1])
            counts = np.bincount(np.maximum(at_ms - 1, 0) // _STEP_MS)
            packets[: len(counts)] += counts
    if not last_ms:
        raise BadInput(f"{file.path}:1: this trace lasts no time; its last line must be above 0")

    # What is left after the last whole step joins it, since a sliver would show a wild rate.
    steps = max(last_ms // _STEP_MS, 1)
    packets[steps - 1] += packets[steps]
    edges_s = np.append(np.arange(steps) * _STEP_MS, last_ms) / 1000
    series = MeasuredSeries("bits_per_s", edges_s[:-1], packets[:steps] * _PACKET_BITS / np.diff(edges_s))
    mean = BIT_RATE.format(lines * _PACKET_BITS * 1000 / last_ms, 3)
    facts = (
        f"{counted(lines, 'line')} over {figure(last_ms / 1000)} s: mean {mean}, "
        f"longest gap {longest_gap_ms:,} ms."
    )
    notes = (f"The rate is counted in steps of {_STEP_MS} ms, so shorter gaps show only as a lower rate.",)
    return FileEvidence(
        "a Mahimahi trace",
        False,
        0.0,
        last_ms / 1000,
        (series,),
        (),
        facts,
        notes,
        is_capacity=True,
    )


def _milliseconds(file: InputFile, piece: Piece, last_ms: int) -> np.ndarray:
    at_ms = []
    for line, text in enumerate(piece.text.decode().split("\n"), piece.first_line):
        if not (word := text.strip()):
            continue
        if not _MILLISECOND.fullmatch(word):
            raise BadInput(f"{file.path}:{line}: this line of a Mahimahi trace is not a whole millisecond")
        if int(word) < last_ms:
            raise BadInput(f"{file.path}:{line}: {word} follows {last_ms}, and a trace's times never go back")
        if (last_ms := int(word)) > _LONGEST_MS:
            raise BadInput(
                f"{file.path}:{line}: {word} is past the limit of {_LONGEST_MS:,} ms; cut the trace"
            )
        at_ms.append(last_ms)
    return np.array(at_ms, np.int64)
