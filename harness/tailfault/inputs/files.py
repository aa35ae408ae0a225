"""Opens users' files within a size limit, and reads them as text.

Text is UTF-8, with or without a byte order mark and with any line ending. No other encoding is guessed at,
since a wrong guess garbles a file silently.
"""

import codecs
import gzip
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

from tailfault import units
from tailfault.errors import BadInput, reason

_GZIP = b"\x1f\x8b"
LFS_POINTER = b"version https://git-lfs"
ZIP = b"PK\x03\x04"
COMPRESSED = {
    _GZIP: "compressed with gzip; unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
    b"BZh91AY": "compressed with bzip2; unpack it first",
}
NOT_TEXT = {
    **COMPRESSED,
    ZIP: "a zip archive or an Excel workbook; unpack it, or save it as CSV or text",
    b"\xd0\xcf\x11\xe0": "an old Office file; save it as CSV or text",
    b"{\\rtf": "rich text; save it as plain text",
    b"%PDF-": "a PDF; save it as plain text",
    b"PAR1": "a Parquet file; save it as CSV or JSON Lines",
    LFS_POINTER: "a Git LFS pointer; fetch the real file with `git lfs pull`",
}
_HOW_TO_CONVERT = (
    "convert it with `iconv -f ENCODING -t UTF-8` (ENCODING is often UTF-16 or WINDOWS-1252), "
    'or in Excel save it as "CSV UTF-8"'
)
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
_LINES_BESIDE_ROWS = 1000

PIECE_BYTES = 4_000_000
MAX_LINE_BYTES = 32_000_000


class NotText(BadInput):
    """The file is of a binary format, or is not UTF-8."""


def require_within(
    limit: int, count: int, things: str, place: Path | str, subject: str = "this", advice: str = "split it"
) -> None:
    """The rule for every limit on how many rows, readings or the like a file may hold."""
    if count > limit:
        raise BadInput(f"{place}: {subject} is over the limit of {limit:,} {things}; {advice}")


def as_typed(text: str) -> str:
    """Without a terminal's colours, or the no-break spaces that text gains in a chat or a wiki."""
    return _COLOUR.sub("", text).replace("\u00a0", " ")


class Piece(NamedTuple):
    """Whole lines of a file, each ended by a line feed."""

    first_line: int
    lines: int
    text: bytes


class InputFile(NamedTuple):
    """One version of a file. As a cache key it goes stale when the file changes."""

    path: Path
    size: int
    modified_ns: int
    unpack_up_to: int = 0
    """How many bytes may be unpacked from gzip. With none, gzip is refused."""

    @classmethod
    def at(cls, path: Path, limit_bytes: int, unpack: bool = False) -> "InputFile":
        try:
            status = path.stat()
        except OSError as error:
            raise BadInput(f"{path}: {reason(error)}") from error
        if not stat.S_ISREG(status.st_mode):
            what = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise BadInput(f"{path}: this is {what}; name a file")
        if status.st_size > limit_bytes:
            size, limit = units.SIZE.format(status.st_size, 3), units.SIZE.format(limit_bytes)
            raise BadInput(f"{path}: its {size} are over the limit of {limit} for this kind of file")
        return cls(path, status.st_size, status.st_mtime_ns, limit_bytes if unpack else 0)

    def opening(self, size: int) -> bytes:
        """Its first bytes, as `pieces` would unpack them."""
        with self._opened() as stream:
            return stream.read(size)

    def read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError as error:
            raise BadInput(f"{self.path}: {reason(error)}") from error

    def read_text(self) -> str:
        """Its text, with every line ended by a line feed alone."""
        self._refuse_binary_formats()
        return self._as_utf8(self.read(), first_line=1).decode()

    def read_start(self, most_bytes: int) -> bytes:
        """About the first `most_bytes` of that text, in UTF-8. The rest is never read."""
        self._refuse_binary_formats()
        data = bytearray()
        for block in self._blocks():
            data += block
            if len(data) > most_bytes:
                del data[most_bytes:]
                return self._as_utf8(bytes(data), first_line=1, is_cut=True)
        return self._as_utf8(bytes(data), first_line=1)

    def pieces(self) -> Iterator[Piece]:
        """That text in UTF-8, a few megabytes at a time, for a file that is too large to hold."""
        self._refuse_binary_formats()
        line, rest = 1, b""
        for data in self._blocks():
            data = rest + data
            # A closing carriage return may be half of a pair, so it waits for the next block.
            end = (data.rfind(b"\n") + 1) or (data.rfind(b"\r", 0, -1) + 1)
            rest = data[end:]
            if end:
                text = self._as_utf8(data[:end], line)
                piece = Piece(line, text.count(b"\n"), text)
                line += piece.lines
                yield piece
            if len(rest) > MAX_LINE_BYTES:
                limit = units.SIZE.format(MAX_LINE_BYTES)
                raise BadInput(f"{self.path}:{line}: this line is over the limit of {limit}")
        if text := self._as_utf8(rest, line):
            text = text.removesuffix(b"\n") + b"\n"
            yield Piece(line, text.count(b"\n"), text)

    def require_few_rows(self, most_rows: int) -> None:
        """By counting line ends, which is many times quicker than reading rows until there are too many."""
        rows = -_LINES_BESIDE_ROWS
        for block in self._blocks():
            rows += block.count(b"\n") or block.count(b"\r")
            require_within(most_rows, rows, "rows", self.path, "this file")

    def _blocks(self) -> Iterator[bytes]:
        with self._opened() as stream:
            while block := stream.read(PIECE_BYTES):
                if 0 < self.unpack_up_to < stream.tell():
                    limit = units.SIZE.format(self.unpack_up_to)
                    raise BadInput(
                        f"{self.path}: unpacked, it is over the limit of {limit} for this kind of file"
                    )
                yield block

    @contextmanager
    def _opened(self) -> Iterator[BufferedIOBase]:
        try:
            with self.path.open("rb") as stream:
                packed = self.unpack_up_to and stream.peek(len(_GZIP)).startswith(_GZIP)
                yield gzip.GzipFile(fileobj=stream) if packed else stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BadInput(f"{self.path}: this gzip file is damaged or cut short; copy it again") from error
        except OSError as error:
            raise BadInput(f"{self.path}: {reason(error)}") from error

    def _refuse_binary_formats(self) -> None:
        if what := binary_format(self.opening(100)):
            raise NotText(f"{self.path}: this is {what}")

    def _as_utf8(self, data: bytes, first_line: int, is_cut: bool = False) -> bytes:
        """Checked, and with line feeds alone. Data that `is_cut` may end in the middle of a character."""
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not data.isascii():
            try:
                text = codecs.getincrementaldecoder("utf-8-sig")().decode(data, final=not is_cut)
            except UnicodeDecodeError as error:
                line = first_line + error.object.count(b"\n", 0, error.start)
                raise NotText(f"{self.path}:{line}: this is not UTF-8 text; {_HOW_TO_CONVERT}") from error
            # Files that were joined with `cat` have a mark wherever one of them began.
            data = text.replace("\ufeff", "").encode()
        if b"\0" in data:
            line = first_line + data.count(b"\n", 0, data.index(b"\0"))
            raise NotText(
                f"{self.path}:{line}: this is not UTF-8 text, since it holds a NUL. If a crash left that, "
                f"remove it; else {_HOW_TO_CONVERT}"
            )
        # Ctrl-Z is how old Windows tools end a file.
        return data.removesuffix(b"\x1a")


def binary_format(opening: bytes) -> str | None:
    """What a file that begins with these bytes is, and what to do with it."""
    return next((what for magic, what in NOT_TEXT.items() if opening.startswith(magic)), None)
