"""How long `tailfault plan` takes over a large trace, and how much memory.

    python -m benchmarks.scale.trace_plan [--rows N] [azure] [burstgpt] [mooncake]

Each trace is made up from a seed in a temporary folder, and planned by a process of its own.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.scale.timing import time_tailfault

RATE = 50
BATCH_ROWS = 50_000
SCENARIO = """\
version: 1
workloads:
  chat: {kind: llm, trace: trace}
faults:
  slow: {kind: delay, link: wan, delay: 20ms}
"""
HEADERS = {
    "azure": "TIMESTAMP,ContextTokens,GeneratedTokens\r\n",
    "burstgpt": "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n",
    "mooncake": "",
}


def lines(form: str, rows: int) -> Iterator[str]:
    random = np.random.default_rng(1)
    reached_ms = 0
    for first in range(0, rows, BATCH_ROWS):
        count = min(BATCH_ROWS, rows - first)
        at_ms = reached_ms + np.cumsum(random.exponential(1000 / RATE, count)).astype(np.int64)
        reached_ms = int(at_ms[-1])
        sizes = random.integers(1, 4096, count).tolist(), random.integers(0, 500, count).tolist()
        if form == "azure":
            dates = np.datetime_as_string(np.datetime64("2025-03-03") + at_ms.astype("m8[ms]")).tolist()
            for date, prompt, output in zip(dates, *sizes, strict=True):
                yield f"{date.replace('T', ' ')}0000,{prompt},{output}\r\n"
            continue
        for row, (at, prompt, output) in enumerate(zip(at_ms.tolist(), *sizes, strict=True), first):
            if form == "burstgpt":
                yield f"{at // 1000},ChatGPT,{prompt},{output},{prompt + output},Conversation log\n"
            else:
                ids = [0, *range(8 * row + 1, 8 * row + (prompt + 511) // 512)]
                lengths = f'"input_length": {prompt}, "output_length": {output}'
                yield f'{{"timestamp": {at}, {lengths}, "hash_ids": {ids}}}\n'


def measure(form: str, rows: int) -> str:
    with tempfile.TemporaryDirectory() as name:
        trace, scenario, answer = (Path(name, file) for file in ("trace", "scenario.yaml", "plan.json"))
        with trace.open("w", newline="") as stream:
            stream.write(HEADERS[form])
            stream.writelines(lines(form, rows))
        scenario.write_text(SCENARIO)
        with answer.open("w") as stream:
            cost = time_tailfault("plan", scenario, "--json", stdout=stream)
        peak_rps = json.loads(answer.read_text())["workloads"]["chat"]["peak_rps"]
        return f"{form}: {rows:,} rows, {trace.stat().st_size / 1e6:,.0f} MB, peak {peak_rps:.1f}/s: {cost}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Time `tailfault plan` over large made-up traces.")
    parser.add_argument("forms", nargs="*", metavar="FORM", help=f"any of {', '.join(HEADERS)}; default all")
    parser.add_argument("--rows", type=int, default=5_000_000)
    arguments = parser.parse_args()
    if unknown := set(arguments.forms) - set(HEADERS):
        parser.error(f"unknown form: {', '.join(unknown)}")
    for form in arguments.forms or HEADERS:
        print(measure(form, arguments.rows), flush=True)


if __name__ == "__main__":
    main()
