"""Opens the user's input files as editors and spreadsheets save them, within a size limit."""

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

# The UTF-32 mark begins with the UTF-16 one, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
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
_UNFINISHED_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z")
_LINES_BESIDE_ROWS = 1000

PIECE_BYTES = 4_000_000
MAX_LINE_BYTES = 32_000_000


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

    def read_as_utf8(self) -> bytes:
        """Its text in UTF-8 with no byte order mark, and with every line ended by a line feed alone."""
        data = self.read()
        self._require_text(data)
        return self._cleaned(data, _encoding_of(data), first_line=1)

    def start_as_utf8(self, most_bytes: int) -> bytes:
        """The same, unpacked, of about its first `most_bytes`. The rest is never read."""
        data = bytearray()
        for block in self._narrow_blocks():
            data += block
            if len(data) > most_bytes:
                del data[most_bytes:]
                data[-3:] = _UNFINISHED_CHARACTER.sub(b"", data[-3:])
                break
        return self._cleaned(bytes(data), "utf-8", first_line=1)

    def require_few_rows(self, most_rows: int) -> None:
        """By counting line ends, which is many times quicker than reading rows until there are too many."""
        most_lines, lines = most_rows + _LINES_BESIDE_ROWS, 0
        with self._opened() as stream:
            for block in self._blocks(stream):
                if (lines := lines + (block.count(b"\n") or block.count(b"\r"))) > most_lines:
                    raise BadInput(
                        f"{self.path}: this file is over the limit of {most_rows:,} rows; split it"
                    )

    def pieces(self) -> Iterator[Piece]:
        """The same text a few megabytes at a time, for a file that is too large to hold."""
        line, rest = 1, b""
        for data in self._narrow_blocks():
            data = rest + data
            # A closing carriage return may be half of a pair, so it waits for the next block.
            end = (data.rfind(b"\n") + 1) or (data.rfind(b"\r", 0, -1) + 1)
            rest = data[end:]
            if end:
                text = self._cleaned(data[:end], "utf-8", line)
                piece = Piece(line, text.count(b"\n"), text)
                line += piece.lines
                yield piece
            if len(rest) > MAX_LINE_BYTES:
                limit = units.SIZE.format(MAX_LINE_BYTES)
                raise BadInput(f"{self.path}:{line}: this line is over the limit of {limit}")
        if text := self._cleaned(rest, "utf-8", line):
            text = text.removesuffix(b"\n") + b"\n"
            yield Piece(line, text.count(b"\n"), text)

    def _narrow_blocks(self) -> Iterator[bytes]:
        """Its bytes, with UTF-16 and UTF-32 turned into UTF-8, so that a line's end is one byte."""
        try:
            with self._opened() as stream:
                opening = stream.read(100)
                self._require_text(opening)
                encoding = _encoding_of(opening)
                stream.seek(0)
                blocks = self._blocks(stream)
                if encoding == "utf-8":
                    yield from blocks
                else:
                    yield from (text.encode() for text in codecs.iterdecode(blocks, encoding))
        except UnicodeError as error:
            raise BadInput(f"{self.path}: this is not {encoding.upper()}; save the file as UTF-8") from error

    def _blocks(self, stream: BufferedIOBase) -> Iterator[bytes]:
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

    def _require_text(self, opening: bytes) -> None:
        for magic, what in NOT_TEXT.items():
            if opening.startswith(magic):
                raise BadInput(f"{self.path}: this is {what}")

    def _cleaned(self, data: bytes, encoding: str, first_line: int) -> bytes:
        if not data.isascii() or b"\0" in data:
            data = self._decode(data, encoding, first_line).replace("\ufeff", "").encode()
        if b"\0" in data:
            line = data.count(b"\n", 0, data.index(b"\0")) + first_line
            raise BadInput(
                f"{self.path}: this is not a text file; save it as UTF-8, with no NUL on line {line}"
            )
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        # Ctrl-Z is how old Windows tools end a file.
        return data.removesuffix(b"\x1a")

    def _decode(self, data: bytes, encoding: str, first_line: int) -> str:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + first_line
            problem = BadInput(f"{self.path}:{line}: this is not {encoding.upper()}; save the file as UTF-8")
            # Western Windows text is the usual reason, unless other parts of the file are good UTF-8.
            if encoding != "utf-8" or not data.decode(errors="ignore").isascii():
                raise problem from error
        try:
            return data.decode("cp1252")
        except UnicodeDecodeError as error:
            raise problem from error


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if data[1:4:2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if data[0:3:2] == b"\0\0" else "utf-8"
