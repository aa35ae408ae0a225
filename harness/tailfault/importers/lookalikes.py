"""Names the files that people take for one that can be imported, and says what to give in their place."""

import re

from tailfault.errors import BadInput
from tailfault.inputs.files import NOT_TEXT, InputFile
from tailfault.inputs.pcap import is_capture

_OPENING_BYTES = 2000
_BY_OPENING = {
    rb"\A(?:\xef\xbb\xbf|\xff\xfe)?\s*\Z": "empty",
    rb"(?s)\A.{0,257}ustar(?:00|  )": "a tar archive; unpack it, and name its files",
    rb"(?s)\x06Result.*\x06Attack": "vegeta's binary format; convert it with `vegeta encode --to csv`",
    rb"\A\W{0,9}<(?:\?xml|testResults)": "XML; have JMeter save its results as CSV",
    rb"#\[Histogram log|,HIST\w{12}": "an HdrHistogram log, which keeps no request's start",
    rb"Pinging \S+ .*with \d+ bytes|Reply from \S+ .*time[=<]\d+ms": (
        "the output of Windows' ping, which does not number its probes; give a CSV of time and rtt_ms"
    ),
    rb'\A\W{0,9}No\.","Time","Source"|(?m:^[\d:. -]{8,30} .{0,30}IP6? \S+ > \S+: )': (
        "a listing of packets; give the capture itself, as `tcpdump -w` or Wireshark saves it"
    ),
}
_CONTROL_BYTES = re.compile(rb"[\x01-\x08\x0e-\x19]")
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff")


def refuse_a_lookalike(file: InputFile) -> None:
    """For a file that could not be read. It returns if nothing more can be said than the reader did."""
    if what := _what_it_is(file):
        raise BadInput(f"{file.path}: this is {what}")


def _what_it_is(file: InputFile) -> str | None:
    if is_capture(file.path):
        return "a packet capture; `tailfault incident import` reads those"
    opening = file.opening(_OPENING_BYTES)
    if known := next((what for magic, what in NOT_TEXT.items() if opening.startswith(magic)), None):
        return known
    narrow = opening.replace(b"\0", b"")  # which is enough to see through UTF-16
    if opening and not narrow:
        return "only zeros, as a crash can leave a file"
    if known := next((what for sign, what in _BY_OPENING.items() if re.search(sign, narrow)), None):
        return known
    is_binary = len(_CONTROL_BYTES.findall(opening)) > len(opening) / 50
    return "binary data of no known kind" if is_binary and not opening.startswith(_WIDE_MARKS) else None
