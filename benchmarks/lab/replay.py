"""Replays a series of round trips across the two-site lab, and measures it with the tests' own probe.

python -m benchmarks.lab.replay RTT.csv [--rate 50] [--seconds N]

The file has `rtt_ms`, and `at_s` or `unix_time` for when each reply came. Exits 1 if p50 or p99 is over 10%
away from the file's.
"""

import argparse
import csv
import math
import sys
import tempfile
from pathlib import Path

from tests.rigs.networks import two_site_bench

LIMIT = 0.1


def round_trips(path: Path) -> list[tuple[float, float]]:
    """When each probe left, counted from the first, and its milliseconds."""
    with path.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["rtt_ms"]]
    replies = [(float(row.get("at_s") or row["unix_time"]), float(row["rtt_ms"])) for row in rows]
    sent = sorted((at_s - ms / 1e3, ms) for at_s, ms in replies)
    return [(at_s - sent[0][0], ms) for at_s, ms in sent]


def nearest_rank(values: list[float], percentile: int) -> float:
    return sorted(values)[math.ceil(percentile * len(values) / 100) - 1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", type=Path)
    parser.add_argument("--rate", type=int, default=50, help="probes a second")
    parser.add_argument("--seconds", type=float, default=math.inf, help="play only so much of it")
    options = parser.parse_args()
    recorded = [(at_s, ms) for at_s, ms in round_trips(options.series) if at_s < options.seconds]
    window_s = recorded[-1][0] + 0.1

    with tempfile.TemporaryDirectory() as folder, two_site_bench() as bench:
        series = Path(folder, "series.csv")
        series.write_text("at_s,delay_ms\n" + "".join(f"{at_s:.6f},{ms}\n" for at_s, ms in recorded))
        played = bench.play(
            {"kind": "replay", "series": series}, window_s=window_s, pings=[{"rate": options.rate}]
        )

    echoes = played.echoes.between(0, window_s)
    measured = [1e3 * (out_s + back_s) for _, out_s, back_s, _ in echoes.replies]
    measured += [math.inf] * len(echoes.lost_at)
    numbers = [reply[0] for reply in echoes.replies]
    print(f"{len(recorded):,} values over {window_s:.1f} s")
    print(f"{len(measured):,} probes, {len(echoes.lost_at)} lost")
    print(f"in order: {numbers == sorted(numbers)}; fault: {played.delivery.problem or 'confirmed'}")
    errors = []
    for percentile in (50, 99):
        then, now = nearest_rank([ms for _, ms in recorded], percentile), nearest_rank(measured, percentile)
        errors.append(now / then - 1)
        print(f"p{percentile}: recorded {then:.1f} ms, reproduced {now:.1f} ms, {errors[-1]:+.1%}")
    return int(max(map(abs, errors)) > LIMIT or not played.delivery.confirmed)


if __name__ == "__main__":
    sys.exit(main())
