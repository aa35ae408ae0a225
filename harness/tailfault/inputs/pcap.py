"""Streams the frames of a pcap or pcapng file through scapy, and tells how the file ended.

scapy stops alike at the end, at a cut and at damage, and it believes the lengths that a file declares. So it
reads through a stream of ours, which refuses a huge read and knows whether the bytes ran out. A plain
pcap's records are only a header and a frame, and are cut from large reads here, which is three times as fast.
"""

import gzip
import logging
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import Any, Literal

from tailfault.errors import BadInput

MAGIC = (b"\xd4\xc3\xb2\xa1", b"\x4d\x3c\xb2\xa1", b"\xa1\xb2\xc3\xd4", b"\xa1\xb2\x3c\x4d", b"\n\r\r\n")
"""How pcap's four forms begin, and pcapng."""

Frame = tuple[float, int, bytes, int]
"""Its time, link type, bytes and length on the wire."""

_MOST_RECORD_BYTES, _MOST_INTERFACES = 16 << 20, 4096
_INTERFACE_BLOCK, _PACKET_BLOCKS, _SMALLEST_BLOCK = 1, (2, 3, 6), 12
_RECORD_HEADER_BYTES = 16
_READ_BYTES, _PROGRESS_BYTES = 1 << 15, 1 << 20
_LINKS: dict[int, tuple[int | None, int]] = {1: (12, 14), 113: (14, 16), 276: (0, 20)}
"""Where the EtherType is, and where IP starts: in Ethernet, and in Linux's two cooked forms."""
_LINKS |= dict.fromkeys((0, 108), (None, 4))  # BSD loopback
_LINKS |= dict.fromkeys((12, 14, 101, 228, 229), (None, 0))  # raw IP
_VLAN_TAGS, _IP_TYPES = {b"\x81\x00", b"\x88\xa8", b"\x91\x00"}, {b"\x08\x00", b"\x86\xdd"}


@dataclass
class CaptureStatus:
    """Filled in while a file is read."""

    progress: Callable[[float], None] = lambda share: None
    frames: int = 0
    ending: Literal["whole", "cut", "damaged"] = "whole"


class _Damage(Exception):
    pass


class _Stream:
    def __init__(self, file: BufferedReader) -> None:
        self._source: BufferedIOBase = (
            gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        )
        self.position, self.last, self.ran_out, self.is_cut = 0, b"", False, False

    def read(self, size: int, at_most: bool = False) -> bytes:
        """With `at_most` it gives what is at hand, so that nothing before a gzip file's cut is lost."""
        if not 0 <= size <= _MOST_RECORD_BYTES:
            raise _Damage
        try:
            data = self._source.read1(size) if at_most else self._source.read(size)
        except EOFError:
            data, self.is_cut = b"", True
        except (zlib.error, gzip.BadGzipFile):
            raise _Damage from None
        if len(data) < size:
            self.ran_out = True
        if data:
            self.position += len(data)
            self.last = data
        return data


def is_capture(path: Path) -> bool:
    """By its first bytes, whatever its name. A pipe is none, since to open one is to wait for its writer."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            magic = _Stream(file).read(4)
    except (OSError, _Damage):
        return False
    return magic in MAGIC


def read_ip_packets(path: Path, status: CaptureStatus) -> Iterator[tuple[float, bytes, int]]:
    """The time of each, its bytes from the IP header on, and how many of those there were on the wire."""
    unknown: set[int] = set()
    is_known = False
    for at_s, link_type, frame, wire_bytes in _frames(path, status):
        if (link := _LINKS.get(link_type)) is None:
            unknown.add(link_type)
            continue
        is_known = True
        type_at, start = link
        if type_at is not None:
            while (ether_type := frame[type_at : type_at + 2]) in _VLAN_TAGS:
                type_at, start = start + 2, start + 4
            if ether_type not in _IP_TYPES:
                continue
        yield at_s, frame[start:], wire_bytes - start
    if unknown and not is_known:
        raise BadInput(
            f"{path}: its link type is {min(unknown)}; capture on Ethernet, raw IP or Linux's `any` interface"
        )


def _frames(path: Path, status: CaptureStatus) -> Iterator[Frame]:
    """Stops at a cut or at damage, and leaves it to `status` to say which."""
    from scapy.error import Scapy_Exception
    from scapy.utils import RawPcapNgReader, RawPcapReader

    logging.getLogger("scapy.runtime").setLevel(logging.ERROR)
    try:
        with path.open("rb") as file:
            stream, size, report_at = _Stream(file), max(1, path.stat().st_size), 0
            try:
                reader: Any = RawPcapReader(stream)  # type: ignore[arg-type]
            except (Scapy_Exception, _Damage, struct.error):
                cause = "this is not a pcap or pcapng file, plain or gzipped"
                if is_capture(path):
                    cause = "this capture's header is cut short or damaged"
                raise BadInput(f"{path}: {cause}") from None
            frames = _blocks if isinstance(reader, RawPcapNgReader) else _records
            try:
                for frame in frames(reader, stream):
                    status.frames += 1
                    if stream.position >= report_at and file.seekable():
                        report_at = stream.position + _PROGRESS_BYTES
                        status.progress(min(1.0, file.tell() / size))
                    yield frame
            except (Scapy_Exception, struct.error, _Damage):
                status.ending = "damaged"
            if stream.is_cut:
                status.ending = "cut"
            status.progress(1.0)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}") from error


def _records(reader: Any, stream: _Stream) -> Iterator[Frame]:
    # The upper bits of the link type tell of frame checksums.
    tick_s, link_type = 1e-9 if reader.nano else 1e-6, reader.linktype & 0xFFFF
    header_at, data = struct.Struct(reader.endian + "IIII").unpack_from, b""
    while more := stream.read(_READ_BYTES, at_most=True):
        data, at = data + more, 0
        size = len(data)
        while (start := at + _RECORD_HEADER_BYTES) <= size:
            seconds, ticks, kept_bytes, wire_bytes = header_at(data, at)
            if kept_bytes > _MOST_RECORD_BYTES or ticks * tick_s > 1:
                raise _Damage
            if not (seconds or wire_bytes):  # a crash leaves zeros at a file's end
                stream.is_cut = True
                return
            if start + kept_bytes > size:
                break
            at = start + kept_bytes
            yield seconds + ticks * tick_s, link_type, data[start:at], wire_bytes
        data = data[at:]
    stream.is_cut |= bool(data)


def _blocks(reader: Any, stream: _Stream) -> Iterator[Frame]:
    _keep_only_interfaces(reader)
    whole_at = stream.position
    for frame, about in reader:
        whole_at = stream.position
        if about.tshigh is not None:  # a simple packet block has no time
            yield (about.tshigh << 32 | about.tslow) / about.tsresol, about.linktype, frame, about.wirelen
    if not stream.ran_out:
        raise _Damage
    # Statistics may follow the last packet. A whole block ends with its own length.
    after = stream.position - whole_at
    length = struct.unpack(reader.endian + "I", stream.last)[0] if len(stream.last) == 4 else 0
    stream.is_cut |= after > 0 and not _SMALLEST_BLOCK <= length <= after


def _keep_only_interfaces(reader: Any) -> None:
    """Left alone, scapy hoards keys, processes and comments, and numbers interfaces on across sections."""
    read_interface, read_section = reader.blocktypes[_INTERFACE_BLOCK], reader._read_block_shb

    def interface(block: bytes, size: int) -> None:
        if len(reader.interfaces) >= _MOST_INTERFACES:
            raise _Damage
        read_interface(block, size)
        link_type, snap_length, options = reader.interfaces.pop()
        reader.interfaces.append((link_type, snap_length, {"tsresol": options["tsresol"]}))

    def section() -> None:
        reader.interfaces.clear()
        read_section()

    reader.blocktypes = {kind: reader.blocktypes[kind] for kind in _PACKET_BLOCKS}
    reader.blocktypes[_INTERFACE_BLOCK], reader._read_block_shb = interface, section
