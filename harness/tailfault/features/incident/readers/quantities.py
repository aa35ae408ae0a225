"""For CSV and Prometheus alike: what a series measures and in which unit, and the evidence it makes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.percentiles import nearest_rank
from tailfault.errors import BadInput
from tailfault.features.incident.evidence import FileEvidence, Hints, MeasuredSeries, Quantity
from tailfault.units import BIT_RATE
from tailfault.wording import counted, duration, figure, percent


class Unit(NamedTuple):
    quantity: Quantity
    factor: float


class NameMeaning(NamedTuple):
    """What a name says. It may give the quantity without the unit."""

    quantity: Quantity | None = None
    unit: Unit | None = None
    of_success: bool = False
    """1 is good, so the loss is what is left."""


NOUNS: dict[Quantity, str] = {"rtt_ms": "round trip", "loss": "loss", "bits_per_s": "rate"}
OF_A_PATH = re.compile(r"rtt|round.?trip|(?<![a-z])f?ping|smokeping|icmp|probe")
_EXAMPLES: dict[Quantity, str] = {"rtt_ms": "ms or s", "loss": "% or ratio", "bits_per_s": "Mbit/s or B/s"}
_HIGHEST: dict[Quantity, float] = {"rtt_ms": 3_600_000, "loss": 1, "bits_per_s": 1e14}
_STEPS_IN_A_GAP = 3.5
_MILLISECONDS = {
    r"ns|nanos(?:econds?)?": 1e-6,
    "[u\u00b5\u03bc]s(?:ecs?)?|micros(?:econds?)?": 1e-3,
    r"ms(?:ecs?)?|millis(?:econds?)?": 1.0,
    r"s|secs?|seconds?": 1e3,
    r"mins?": 6e4,
}
_SHARES = {"%": 0.01, "pct": 0.01, "percent": 0.01, "percentage": 0.01}
_SHARES |= dict.fromkeys(("ratio", "share", "fraction"), 1.0)
_RATE = re.compile(r"(?i)([kmgt]?)(i?)(?:(bit|byte)s?(?:/s|ps|/sec)?|(b)(?:/s|ps|/sec))")
_NAMES: dict[Quantity, str] = {
    "loss": r"\b(?:packet)?los[st]\b",
    "bits_per_s": r"\b(?:bandwidth|throughput|goodput|bitrate|capacity|bw|[kmgt]?bps)\b",
    "rtt_ms": r"\b(?:s?rtt|round ?trip|ping|latency|delay)\b",
}
_SUCCESS = re.compile(r"probe_success\b|up(?:\{|$)", re.I)
_QUERY = re.compile(r"^\w{1,40} ?(?:by ?)?\(.*_|\*|[\s})]/")
_NO_READING = re.compile(
    r"\b(?:jitter|m?dev|stddev|deviation|ttl|hops?|total|count|sum|bucket|seq|sequence|size|sent|id)\b"
)
_STATISTIC = (
    r"\b(?:p\d\d|min|max|mean|avg|average|median|best|worst|rx|tx|receive|transmit|rtt|setup|resolve)\b"
)


def unit_named(written: str) -> Unit | None:
    word = written.strip().lower()
    if word in _SHARES:
        return Unit("loss", _SHARES[word])
    for spellings, factor in _MILLISECONDS.items():
        if re.fullmatch(spellings, word):
            return Unit("rtt_ms", factor)
    if rate := _RATE.fullmatch(written.strip()):
        prefix, binary, spelled, letter = rate.groups("")
        # MBPS, all in capitals, may be either.
        if not (letter and word.endswith("ps") and written.isupper()):
            in_bytes = spelled.lower() == "byte" or letter == "B"
            power = " kmgt".find(prefix.lower() or " ")
            return Unit("bits_per_s", (1024 if binary else 1000) ** power * (8.0 if in_bytes else 1.0))
    return None


def meaning_of(name: str) -> NameMeaning | None:
    """None for a name that is clearly of something else, such as a counter."""
    # Grafana names a column for its query, if it has no legend.
    return meaning_of_query(name) if _QUERY.search(name[:2000]) else _meaning_of_name(name)


def _meaning_of_name(name: str) -> NameMeaning | None:
    if _SUCCESS.match(name):
        return NameMeaning("loss", Unit("loss", 1.0), of_success=True)
    name = re.sub(r"(?i)[ _]per[ _]s(?:ec(?:ond)?)?(?![a-z])", "/s", name.partition("{")[0][:200])
    name = re.sub(r"(?<=[a-z]{3})(?=[A-Z])", " ", re.sub(r"(?i)(bits?|bytes?|bps)_s\b", r"\1/s", name))
    words = re.findall(r"%|[^\W_]+(?:/[sS](?:ec)?\b)?", name)
    plain = " ".join(words).lower()
    if _NO_READING.search(plain):
        return None
    quantity = next((each for each, pattern in _NAMES.items() if re.search(pattern, plain)), None)
    # In a name, "min" is the least, and bytes alone are an amount.
    words = [word for word in words if not re.fullmatch(f"(?i)mins|bytes?|bits?|{_STATISTIC}", word)]
    # Before the end these are parts of other names, such as us-east.
    words = [word for word in words[:-1] if word.lower() not in ("s", "us", "ns")] + words[-1:]
    named = map(unit_named, reversed(words))
    units = [unit for unit in named if unit]
    if units and units[0].quantity == "bits_per_s":
        quantity = "bits_per_s"
    if quantity is None and re.match(r"probe (?:icmp )?duration", plain):
        quantity = "rtt_ms"
    return NameMeaning(quantity, next((unit for unit in units if quantity in (None, unit.quantity)), None))


def meaning_of_query(query: str) -> NameMeaning:
    """Functions drop a metric's name. It still holds where they keep the unit, and arithmetic may not."""
    bare = re.sub(r'"[^"]*"', "", query[:2000])
    bare = re.sub(r"\{[^{}]*\}|\[[^\[\]]*\]|\b(?:by|without) ?\([^()]*\)", " ", bare)
    functions = set(re.findall(r"\b(\w+) *\(", bare))
    metrics = re.findall(r"\b[A-Za-z_][\w:]*\b(?! *\()", bare)
    keeping = {f"{each}{over}" for each in ("avg", "min", "max", "quantile") for over in ("", "_over_time")}
    if len(metrics) != 1 or re.search(r"[-+*/%^<>=]", bare):
        return NameMeaning()
    if functions <= keeping:
        return _meaning_of_name(metrics[0]) or NameMeaning()
    if metrics[0].endswith("_bytes_total") and functions <= {"rate", "irate", "sum", *keeping}:
        return NameMeaning("bits_per_s", Unit("bits_per_s", 8.0))
    if "histogram_quantile" in functions and functions <= {"histogram_quantile", "rate", "sum"}:
        return _meaning_of_name(metrics[0].removesuffix("_bucket")) or NameMeaning()
    return NameMeaning()


def unit_for(meaning: NameMeaning, hints: Hints, what: str) -> Unit:
    """The unit of bare numbers. `what` opens the message if there is none."""
    hinted = unit_named(hints.unit) if hints.unit else None
    if hints.unit and hinted is None:
        raise BadInput(f'"{hints.unit}" is not a known unit; write one such as ms, s, %, ratio or Mbit/s')
    quantity = meaning.quantity or hints.quantity or (hinted.quantity if hinted else None)
    if quantity is None:
        raise BadInput(
            f"{what} does not say what it measures; give --quantity and --unit, "
            "or call it rtt_ms, loss_percent or rate_mbps"
        )
    for unit in (meaning.unit, hinted):
        if unit and unit.quantity == quantity:
            return unit
    raise BadInput(
        f"{what} does not say the unit of its {NOUNS[quantity]}; give --unit {_EXAMPLES[quantity]}"
    )


def path_notes(names: Sequence[str]) -> list[str]:
    """Given the names of the series that were read as round trips."""
    if all(OF_A_PATH.search(name.lower()) for name in names):
        return []
    return ["A time with no rtt or ping in its name is taken as the network's round trip, not a request's."]


def first_impossible(quantity: Quantity, values: Floats) -> int | None:
    lost = np.isposinf(values) & (quantity == "rtt_ms")
    wrong = ((values < 0) | (values > _HIGHEST[quantity] * (1 + 1e-9))) & ~lost
    return int(wrong.argmax()) if wrong.any() else None


def label_of(name: str, quantity: Quantity, position: str) -> str:
    """Names hold hosts and addresses, so only words of our own are kept."""
    words = re.findall(_STATISTIC, name[:500].lower().replace("_", " "))
    kept = [word for word in dict.fromkeys(words) if word != "rtt"]
    return f"{' '.join([*kept, NOUNS[quantity]])} ({position})"


def series_of(quantity: Quantity, at_s: Floats, values: Floats, label: str) -> MeasuredSeries:
    known = np.flatnonzero(~np.isnan(values))
    order = known[np.argsort(at_s[known], kind="stable")]
    return MeasuredSeries(quantity, at_s[order], values[order], label)


def evidence_of(
    file: str, kind: str, dated: bool, found: Sequence[MeasuredSeries], notes: Sequence[str]
) -> FileEvidence:
    series = tuple(each for each in found if len(each.at_s))
    if not series:
        raise BadInput(f"{file}: it holds no reading; check its time range")
    start_s = min(float(each.at_s[0]) for each in series)
    end_s = max(float(each.at_s[-1]) + _step_s(each) for each in series)
    facts = "; ".join(map(_facts, series[:4])) + (f"; and {len(series) - 4} more" if series[4:] else "")
    return FileEvidence(
        kind, dated, start_s, end_s, series, (), f"{facts}.", (*notes, *_gap_notes(series, start_s))
    )


def _gap_notes(series: Sequence[MeasuredSeries], start_s: float) -> list[str]:
    """The outage may be just where a recorder wrote nothing."""
    gaps = [
        (float(each.at_s[row + 1] - each.at_s[row]), float(each.at_s[row]) - start_s)
        for each in series
        for row in np.flatnonzero(np.diff(each.at_s) > _STEPS_IN_A_GAP * _step_s(each))
    ]
    if not gaps:
        return []
    length_s, at_s = max(gaps)
    return [
        f"Its readings have {counted(len(gaps), 'gap')}, the longest of {figure(length_s)} s at "
        f"{at_s:,.1f} s. A gap gives no episode; if probes failed then, add an outage."
    ]


def _step_s(series: MeasuredSeries) -> float:
    steps = np.diff(np.unique(series.at_s))
    return float(np.median(steps)) if len(steps) else 1.0


def _facts(series: MeasuredSeries) -> str:
    ordered = np.sort(series.values[np.isfinite(series.values)])
    told = f"{counted(len(ordered), 'reading')} of {series.label or NOUNS[series.quantity]}"
    if lost := len(series.values) - len(ordered):
        told += f" and {lost:,} lost"
    told += f" over {figure(float(series.at_s[-1] - series.at_s[0]), 4)} s"
    if not len(ordered):
        return told
    if series.quantity == "loss":
        return f"{told}, mean {percent(float(ordered.mean()))}, highest {percent(float(ordered[-1]))}"
    spread = (ordered[0], nearest_rank(ordered, 50), nearest_rank(ordered, 99), ordered[-1])
    written = (duration(each) if series.quantity == "rtt_ms" else BIT_RATE.format(each, 3) for each in spread)
    return f"{told}, min/p50/p99/max {' / '.join(written)}"
