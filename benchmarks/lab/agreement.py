"""Whether each fault's figures agree with another client's log, on a real llama-server behind a router.

    python -m benchmarks.lab.agreement [FOLDER]

It needs root and `.ci/install-llama`, takes 11 minutes, and exits with 1 if a figure disagrees.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import median

from tests.rigs.command import wait_until
from tests.rigs.llama import llama_command
from tests.rigs.networks import SERVER, users_site

PORT, TOKENS = 8080, 200
RATE, OTHER_RATE = 0.08, 0.07
"""Together about half of what two cores can write. They differ, so that the clients meet at every offset."""
AGREES_WITHIN = 0.25
"""The two clients' requests are different ones, and meet different batches."""
SCENARIO = {
    "version": 1,
    "load": "1x",
    "workloads": {
        "chat": {
            "kind": "llm",
            "url": f"http://{SERVER}:{PORT}",
            "rate": f"{RATE}/s",
            "arrivals": "constant",
            "prompt_tokens": 30,
            "prompt_spread": "0%",
            "max_tokens": TOKENS,
            "extra_body": {"ignore_eos": True},
            "headers": {"Connection": "close"},
        }
    },
    "faults": {
        "flap": {"kind": "link_flap", "link": "wan", "down": "1s", "count": 4, "up": "3s"},
        "slow": {"kind": "delay", "link": "wan", "delay": "300ms"},
    },
    "schedule": {"blocks": 8, "window": "16s", "washout": "3s"},
    "slos": [{"workload": "chat", "max_gap": {"p50": "1s"}}],
}


@contextmanager
def running(command: list, log: Path) -> Iterator[None]:
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield
        finally:
            process.kill()


def play(folder: Path) -> None:
    client = [Path(__file__).with_name("agreement_client.py"), SERVER, PORT, OTHER_RATE, TOKENS]
    server, server_log = [*llama_command(SERVER, PORT), "--threads", "2"], folder / "server.log"
    with users_site() as site, running([*site.prefix("server"), *server], server_log):
        wait_until(lambda: "listening on" in server_log.read_text(), 90, "llama-server's start")
        (folder / "scenario.yaml").write_text(json.dumps(SCENARIO | {"lab": site.lab()}))
        with running([*site.prefix("client"), sys.executable, *map(str, client)], folder / "client.jsonl"):
            run = ["-m", "tailfault", "run", folder / "scenario.yaml", "--out", folder / "run"]
            subprocess.run([sys.executable, *run], check=False)


def logged_ms(answers: list[dict], spans: list[tuple[float, float]]) -> dict[str, list[float]]:
    """By the plainest reading: what began in a window is that window's."""
    found: dict[str, list[float]] = {"ttft": [], "max_gap": [], "tpot": []}
    for answer in answers:
        tokens_s = answer["tokens_s"]
        for start_s, end_s in spans:
            if start_s <= answer["sent_s"] < end_s:
                found["ttft"].append(1000 * (tokens_s[0] - answer["sent_s"]))
            # The last token before an outage comes just ahead of its window.
            gaps_ms = [1000 * (b - a) for a, b in pairwise(tokens_s) if start_s - 0.1 <= a < end_s - 0.1]
            if len(gaps_ms) >= 8:
                found["tpot"].append(sum(gaps_ms) / len(gaps_ms))
            if gaps_ms:
                found["max_gap"].append(max(gaps_ms))
    return found


def zero_of(run: dict, answers: list[dict]) -> float:
    """The run's start on the client's clock. It is saved to the second; the stalls tell the rest."""
    saved_s = datetime.fromisoformat(run["started_at"]).timestamp()
    stalls_s = [a - saved_s for each in answers for a, b in pairwise(each["tokens_s"]) if b - a > 1]
    flaps_s = [window["start_s"] for window in run["windows"] if window["condition"] == "flap"]
    return saved_s + median(at - flap for at in stalls_s for flap in flaps_s if -0.5 < at - flap < 3.5)


def compare(folder: Path) -> bool:
    summary = json.loads((folder / "run/summary.json").read_text())
    lines = (folder / "client.jsonl").read_text().splitlines()
    answers = [json.loads(line) for line in lines if line.startswith("{")]
    zero_s, agreed = zero_of(summary["run"], answers), True
    print("| Condition | Median | tailfault (samples) | The other client (samples) |\n|---|---|---|---|")
    for condition, measures in summary["workloads"]["chat"]["conditions"].items():
        windows = [each for each in summary["run"]["windows"] if each["condition"] == condition]
        spans = [(zero_s + each["start_s"], zero_s + each["end_s"]) for each in windows]
        for metric, theirs in logged_ms(answers, spans).items():
            ours = measures["metrics"][metric]
            our_ms, their_ms = ours["percentiles"]["p50"]["ms"], median(theirs)
            # Under the flap a TTFT is short or long by when it was sent, so the median of a few is chance.
            by_chance = (condition, metric) == ("flap", "ttft")
            agreed &= by_chance or abs(our_ms / their_ms - 1) <= AGREES_WITHIN
            cells = f"{our_ms:,.0f} ms ({ours['count']}) | {their_ms:,.0f} ms ({len(theirs)})"
            print(f"| {condition} | {metric} | {cells} |")
    return agreed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch)
        folder.mkdir(exist_ok=True)
        if not (folder / "run").exists():
            play(folder)
        sys.exit(not compare(folder))
