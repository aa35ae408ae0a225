"""How long a large capture takes to read as evidence, and how much memory.

    python -m benchmarks.features.incident_large_capture [--megabytes N] [payloads] [headers] [crowd]

Each file is made up, and spans a day. A connection is a handshake, two full segments and an ACK.
`payloads` keeps whole packets; `headers` keeps 54 bytes of each, so it has ten times as many;
`crowd` is `headers` with a new client address for every connection.
"""

import argparse
import gc
import struct
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.scale.timing import apart, time_step
from tailfault.features.incident.capture.reader import read_capture

KINDS = ("payloads", "headers", "crowd")
DAY_S, BATCH, HEADERS = 86_400, 5000, 54
CONNECTION = [  # microseconds, is from the server, sequence, acknowledged, flags, payload
    (0, False, 0, 0, 0x02, 0),
    (1000, True, 0, 1, 0x12, 0),
    (1010, False, 1, 1, 0x10, 0),
    (1020, False, 1, 1, 0x10, 1460),
    (1030, False, 1461, 1, 0x10, 1460),
    (2030, True, 1, 2921, 0x10, 0),
]


def record(is_back: bool, flags: int, payload: int, keeps_payload: bool) -> bytes:
    ends = bytes([198, 18, 0, 1, 198, 18, 0, 2])
    ip = struct.pack(">BxH2xHBB2x", 0x45, 40 + payload, 0x4000, 60 if is_back else 64, 6)
    ip += ends[4:] + ends[:4] if is_back else ends
    frame = bytes(12) + b"\x08\0" + ip + struct.pack(">HH8xBBH4x", 80, 80, 0x50, flags, 500)
    frame += bytes(payload if keeps_payload else 0)
    return struct.pack("<8xII", len(frame), HEADERS + payload) + frame


def write(path: Path, kind: str, size: int) -> None:
    records = [
        record(back, flags, payload, kind == "payloads") for _, back, _, _, flags, payload in CONNECTION
    ]
    template = np.frombuffer(b"".join(records), np.uint8)
    count = size // len(template)
    with path.open("wb") as file:
        file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 1))
        for first in range(0, count, BATCH):
            numbers = np.arange(first, min(count, first + BATCH))
            rows, at = np.tile(template, (len(numbers), 1)), 0
            for (micros, is_back, sequence, acknowledged, _, _), one in zip(CONNECTION, records, strict=True):
                at_us = numbers * (DAY_S * 10**6 // count) + micros
                fields = [
                    (0, "<u4", 1_700_000_000 + at_us // 10**6),
                    (4, "<u4", at_us % 10**6),
                    (52 if is_back else 50, ">u2", 1024 + numbers % 60_000),
                    (54, ">u4", numbers + sequence),
                    (58, ">u4", numbers + acknowledged),
                ]
                if kind == "crowd":
                    fields.append((46 if is_back else 42, ">u4", (10 << 24) + numbers))
                for offset, dtype, values in fields:
                    column = values.astype(dtype).view(np.uint8).reshape(len(numbers), -1)
                    rows[:, at + offset : at + offset + column.shape[1]] = column
                at += len(one)
            file.write(rows.tobytes())


def read(path: Path) -> str:
    gc.set_threshold(100_000, 20, 20)  # as the command line does
    shares: list[float] = []
    evidence = read_capture(path, shares.append)
    return (
        f"{evidence.facts}, {len(shares)} progress reports, {len(evidence.events)} events, "
        f"median round trip {np.median(evidence.series[0].values):.2f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("kinds", nargs="*")
    options = parser.parse_args()
    if not set(options.kinds) <= set(KINDS):
        parser.error(f"choose from {', '.join(KINDS)}")
    for kind in options.kinds or KINDS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "large.pcap"
            apart(write, path, kind, options.megabytes * 10**6)
            found, cost = time_step(read, path)
            print(f"{kind}: {path.stat().st_size / 1e6:,.0f} MB, {found}: {cost}", flush=True)


if __name__ == "__main__":
    main()
