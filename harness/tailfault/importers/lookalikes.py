"""Names the files that people take for one that can be imported, and says what to give in their place."""

import re

from tailfault.errors import BadInput
from tailfault.inputs.files import InputFile, binary_format
from tailfault.inputs.pcap import is_capture

_OPENING_BYTES = 2000
_BY_OPENING = {
    rb"\A(?:\xef\xbb\xbf)?\s*\Z": "empty",
    rb"(?s)\A.{257}ustar(?:\x0000|  )": "a tar archive; unpack it, and name its files",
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


def refuse_a_lookalike(file: InputFile) -> None:
    """For a file that could not be read. It returns if nothing more can be said than the reader did."""
    if what := _what_it_is(file):
        raise BadInput(f"{file.path}: this is {what}")


def _what_it_is(file: InputFile) -> str | None:
    if is_capture(file.path):
        return "a packet capture; `tailfault incident import` reads those"
    opening = file.opening(_OPENING_BYTES)
    if opening and not opening.strip(b"\0"):
        return "only zeros, as a crash can leave a file"
    by_sign = (what for sign, what in _BY_OPENING.items() if re.search(sign, opening))
    return binary_format(opening) or next(by_sign, None)
