"""How a figure is put into words, so that the terminal, the page and JUnit never disagree about one.

Numbers read as in the analysis's own sentences; this adds the cells that hold no plain number. Every
figure is ASCII, for the sake of CI logs.
"""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from tailfault.analysis import wording as sentences
from tailfault.analysis.model.measurements import Distribution, Percentile
from tailfault.records import CONTROL, NO_FAILURE, Outcome
from tailfault.store.model import Objective
from tailfault.units import SIZE

NO_DATA = "no data"
TOO_FEW = "too few"
PAST_TIMEOUT = "> timeout"
FAILED = "failed"
ROUGH = "~"
CLOSED_LOOP = "closed-loop"
PERCENTILES = ("p50", "p90", "p95", "p99", "p99.9")
BRIEF_PERCENTILES = ("p50", "p95", "p99", "p99.9")

MOST_CHARACTERS = 2000

counted = sentences.counted

# Control characters drive terminals and are illegal in XML; bidirectional overrides reorder their neighbours.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """The text with every character that could act on its reader spelled out, such as `\\x1b`."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def command_on(folder: Path, subcommand: str) -> str:
    """Fit to paste into a shell, whatever the folder is called."""
    path = f"./{folder}" if str(folder).startswith("-") else str(folder)
    return shlex.join(["tailfault", subcommand, path])


def clipped(text: str) -> str:
    """No sentence of ours is this long, but a server's message or an imported name can be."""
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}... (cut short)"


def shortened(name: str, most: int = 18) -> str:
    """For a picture. Cut in the middle, since names of one family differ at their ends."""
    name = printable(name)
    return name if len(name) <= most else f"{name[: most // 2]}\u2026{name[-(most - most // 2 - 1) :]}"


def words(identifier: str) -> str:
    """One of our own identifiers, never a user's name."""
    return identifier.replace("_", " ")


def metric(name: str) -> str:
    return sentences.METRICS.get(name, words(name))


def condition(name: str) -> str:
    return "control (no fault)" if name == CONTROL else name


def number(value: float | None, digits: int = 3) -> str:
    return NO_DATA if value is None else sentences.figure(value, digits)


def count(value: int | None) -> str:
    return NO_DATA if value is None else f"{value:,}"


def rate(per_second: float | None) -> str:
    return NO_DATA if per_second is None else f"{number(per_second)}/s"


def offered(per_second: float | None) -> str:
    return CLOSED_LOOP if per_second is None else rate(per_second)


def duration(ms: float | None, digits: int = 3) -> str:
    return NO_DATA if ms is None else sentences.duration(ms, digits)


def added(ms: float) -> str:
    return ("-" if ms < 0 else "+") + duration(abs(ms))


def quantity(value: float | None, unit: str) -> str:
    """A reading in one of the units of `tailfault.series`, or in any other."""
    if value is None:
        return NO_DATA
    if unit == "share":
        return share(value)
    if unit == "ms":
        return duration(value)
    if unit in ("bytes", "bytes/s"):
        size = re.sub("(?=[kMG]?B)", " ", SIZE.format(value, 3), count=1)
        return size + unit.removeprefix("bytes")
    return number(value) + (unit if unit[:1] in ("/", "%", "") else f" {unit}")


def share(part: float | None, digits: int = 3) -> str:
    """Rounding never turns nearly all into all."""
    if part is None:
        return NO_DATA
    written = number(part * 100, digits)
    return ">99.9%" if written == "100" and part < 1 else f"{written}%"


def out_of(part: int | None, whole: int) -> str:
    if part is None or not whole:
        return NO_DATA
    return f"{part:,} ({share(part / whole, 2)})" if part else "0"


def change(effect: float) -> str:
    return sentences.change(effect).replace("+0%", "0%")


def effect(value: float | None, lower_bound: bool) -> str:
    if value is None:
        return NO_DATA
    return f"at least {change(value)}" if lower_bound else change(value)


def points(rise: float) -> str:
    """A difference between two shares."""
    return f"{'+' if rise > 0 else ''}{number(rise * 100, 2)} points"


def interval(ends: tuple[float | None, float | None] | None) -> str:
    if ends is None:
        return ""
    low, high = ends
    if low is None:
        return "unbounded" if high is None else f"{change(high)} or less"
    return f"{change(low)} or more" if high is None else f"{change(low)} to {change(high)}"


def censored(outcomes: Mapping[str, int]) -> str:
    """What stands for a figure that falls among failures. A refusal in 11 ms is not "> timeout"."""
    failures = {kind for kind, seen in outcomes.items() if seen} - NO_FAILURE
    return PAST_TIMEOUT if failures <= {Outcome.TIMEOUT} else FAILED


def percentile(figure: Percentile, samples: int, outcomes: Mapping[str, int]) -> str:
    if figure.censored:
        return censored(outcomes)
    if figure.ms is None:
        return TOO_FEW if samples else NO_DATA
    return (ROUGH if figure.rough else "") + duration(figure.ms)


def stage_percentile(time: Distribution, name: str) -> str:
    figure = time.percentiles[name]
    return FAILED if figure.censored else percentile(figure, time.count, {})


def failure_kinds(outcomes: Mapping[str, int]) -> str:
    commonest = sorted(outcomes.items(), key=lambda outcome: -outcome[1])
    return ", ".join(f"{seen:,} {words(kind)}" for kind, seen in commonest if seen and kind != Outcome.OK)


def measured(objective: Objective) -> str:
    return sentences.measure(objective.metric, objective.percentile)


def limit(objective: Objective) -> str:
    return (share if objective.percentile is None else duration)(objective.limit, 9)


def judged(value: float, objective: Objective) -> str:
    """With as many digits as it takes to tell the value from its limit."""
    write = share if objective.percentile is None else duration
    for digits in range(3, 9):
        if value == objective.limit or write(value, digits) != write(objective.limit, digits):
            break
    return write(value, digits)
