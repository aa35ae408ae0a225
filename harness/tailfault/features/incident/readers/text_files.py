"""Tells by its content which kind of text evidence a file is, and reads it."""

import re
from pathlib import Path

from tailfault.errors import BadInput
from tailfault.features.incident.evidence import Evidence, Hints
from tailfault.features.incident.readers.link_log import looks_like_link_log, read_link_log
from tailfault.features.incident.readers.mahimahi import looks_like_mahimahi, read_mahimahi
from tailfault.features.incident.readers.ping import read_ping
from tailfault.features.incident.readers.ping_runs import looks_like_ping
from tailfault.features.incident.readers.prometheus_json import (
    MAX_ANSWER_BYTES,
    looks_like_prometheus,
    read_prometheus_file,
)
from tailfault.features.incident.readers.series import find_header, read_series_table
from tailfault.features.incident.readers.text_lines import LINE_CHARACTERS, MAX_TEXT_BYTES, plain_text
from tailfault.inputs.files import InputFile

_TOP_LINES = 200
_HEADER_CHARACTERS = 50_000
_ANY_SIZE = 2**62
_TEXT = re.compile(rb"[\t\n\r -~]*")


def read_text_evidence(path: Path, hints: Hints) -> Evidence | None:
    """None for any other kind of file, such as a request log."""
    top = _top(InputFile.at(path, _ANY_SIZE, unpack=True))
    starts = [text[:LINE_CHARACTERS] for text in top]

    def file() -> InputFile:
        return InputFile.at(path, MAX_TEXT_BYTES, unpack=True)

    if looks_like_prometheus(starts):
        return read_prometheus_file(InputFile.at(path, MAX_ANSWER_BYTES, unpack=True), hints)
    if any(map(looks_like_ping, starts)):
        return read_ping(file(), hints)
    if looks_like_mahimahi(starts):
        return read_mahimahi(file())
    if header := find_header(top, hints):
        return read_series_table(file(), header, hints)
    if looks_like_link_log(starts):
        return read_link_log(file(), hints)
    return None


def _top(file: InputFile) -> list[str]:
    """Its first lines; none if it is not text."""
    try:
        piece = next(file.pieces(), None)
    except BadInput:
        # Text that turns bad further on deserves its message.
        if _TEXT.fullmatch(file.opening(16)):
            raise
        return []
    lines = piece.text.split(b"\n", _TOP_LINES)[:-1] if piece else []
    return [plain_text(text)[:_HEADER_CHARACTERS] for text in lines]
