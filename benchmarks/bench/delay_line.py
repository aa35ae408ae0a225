"""The delay line's error, how much it carries, and whether it owns up when it is given too much."""

import numpy as np

from benchmarks.bench.rows import Row
from benchmarks.bench.wire import Passage, Played, Probe, Window, percentile, play, prefix_of, spread
from tailfault.labs.lab import LiveLab
from tailfault.labs.namespaces import NamespacesLab
from tailfault.records import LAG_SERIES
from tests.rigs.bench import probe

_LAB = {
    "nodes": ["client", "card", "router", "server"],
    "links": {
        "bus": {"from": "client", "to": "card"},
        "lan": {"from": "card", "to": "router"},
        "wan": {"from": "router", "to": "server"},
    },
    "generators": "client",
    "services": "server",
}
_RATE, _DELAY_S, _BULK_DELAY = 10_000, 0.02, "5ms"
_FLOWS = 8
"""One CUBIC flow would spend the whole window growing into the longer round trip."""
_MARGIN_S, _RAMP_S = 0.1, 1.0
_MOST_ERROR_MS, _LEAST_BITS_PER_S = 1.0, 1e9


def measure(quick: bool) -> list[Row]:
    length_s = 1.0 if quick else 10.0
    with NamespacesLab.model_validate(_LAB).open() as lab:
        error = _error(lab, length_s)
        _allow_gso(lab, client="bus")
        goodputs = {"1,500-byte packets": _goodputs(lab, length_s / 2)}
        _allow_gso(lab, card="lan", router="wan")
        goodputs["GSO packets"] = _goodputs(lab, length_s / 2)
        return [error, _goodput_row(goodputs), _overload(lab)]


def _error(lab: LiveLab, length_s: float) -> Row:
    """The link has no fault for a first stretch, and the delay for a second twice as long."""
    window = Window("slow", {"kind": "delay", "delay": f"{_DELAY_S}s"}, length_s, 2 * length_s)
    until_s = 3 * length_s
    order = {"to": lab.topology.addresses["server"], "rate": _RATE, "size": 200, "until_s": until_s}
    probes: list[Probe] = [
        ("router", {"do": "witness", "interface": "lan", "until_s": until_s + _MARGIN_S}),
        ("server", {"do": "witness", "interface": "wan", "until_s": until_s + _MARGIN_S}),
        ("client", {"do": "send", **order}),
    ]
    played = play(lab, [window], probes)
    passage = Passage.between(*played.results[:2])
    bare_ms = 1e3 * passage.during(_MARGIN_S, length_s - _MARGIN_S).transit_s
    errors_ms = 1e3 * (passage.during(length_s + _MARGIN_S, until_s - _MARGIN_S).transit_s - _DELAY_S)
    p99_ms, rate = percentile(np.abs(errors_ms), 99), len(errors_ms) / (window.length_s - 2 * _MARGIN_S)
    return Row(
        "the delay line's error",
        f"p99 {p99_ms:.2f} ms at {rate:,.0f} packets/s",
        f"p99 under {_MOST_ERROR_MS:g} ms at {_RATE:,} packets/s",
        p99_ms < _MOST_ERROR_MS if _used_the_line(played) and rate > 0.98 * _RATE else None,
        (
            f"transit less the {_DELAY_S * 1e3:g} ms asked: least {errors_ms.min():.2f}, {spread(errors_ms)}",
            f"transit with no fault: {spread(bare_ms)}",
            f"the worst lag that it reported: {_worst_lag_ms(played):.2f} ms",
            f"delayed by {played.facts['delay in slow']}",
        ),
    )


def _goodputs(lab: LiveLab, length_s: float) -> tuple[float | None, float]:
    """Through the line and with no fault. A window that is void has none."""
    until_s = _RAMP_S + length_s
    probes: list[Probe] = [
        ("server", {"do": "download", "flows": _FLOWS, "from_s": _RAMP_S, "until_s": until_s}),
        (
            "client",
            {"do": "upload", "flows": _FLOWS, "to": lab.topology.addresses["server"], "until_s": until_s},
        ),
    ]
    delayed = play(lab, [Window("slow", {"kind": "delay", "delay": _BULK_DELAY}, 0, until_s)], probes)
    counts = _used_the_line(delayed) and delayed.deliveries[0].confirmed
    return delayed.results[0] if counts else None, play(lab, [], probes).results[0]


def _goodput_row(goodputs: dict[str, tuple[float | None, float]]) -> Row:
    delayed = [bits_per_s for bits_per_s, _ in goodputs.values() if bits_per_s is not None]
    return Row(
        "the delay line's TCP goodput",
        "; ".join(f"{_gigabits(through)} of {packets}" for packets, (through, _) in goodputs.items()),
        _gigabits(_LEAST_BITS_PER_S),
        min(delayed) >= _LEAST_BITS_PER_S if len(delayed) == len(goodputs) else None,
        (
            f"{_FLOWS} connections, delayed by {_BULK_DELAY}; their ends share the machine with the line",
            *(f"{packets} with no fault: {_gigabits(bare)}" for packets, (_, bare) in goodputs.items()),
        ),
    )


def _overload(lab: LiveLab) -> Row:
    """To duplicate, the line copies each segment, which costs it far more than it costs their sender."""
    window = Window("slow", {"kind": "duplicate", "share": "50%"}, 0, 1.5)
    played = play(
        lab, [window], [("client", {"do": "blast", "to": lab.topology.addresses["server"], "until_s": 1.5})]
    )
    (delivery,), lag_ms = played.deliveries, _worst_lag_ms(played)
    says_so = "could not keep up" in (delivery.problem or "") and lag_ms > 10 * _MOST_ERROR_MS
    return Row(
        "the delay line, overloaded",
        f"{'confirmed' if delivery.confirmed else 'void'} window; lag of {lag_ms:.0f} ms reported",
        "says so",
        says_so if _used_the_line(played) else None,
        (delivery.problem or "no problem was reported",),
    )


def _allow_gso(lab: LiveLab, **interfaces: str) -> None:
    """A lab's cables carry one segment a packet. GSO packets are cut up at the first that still does."""
    for node, interface in interfaces.items():
        calls = [["link", "set", {"dev": interface, "gso_max_segs": 65_535}]]
        probe(prefix_of(lab, node), "configure", calls=calls)


def _used_the_line(played: Played) -> bool:
    """Where the kernel has netem, that is used instead."""
    return "delay line" in played.facts["delay in slow"]


def _worst_lag_ms(played: Played) -> float:
    return max((sample.value for sample in played.samples if sample.series == LAG_SERIES), default=np.nan)


def _gigabits(bits_per_s: float | None) -> str:
    return "no figure" if bits_per_s is None else f"{bits_per_s / 1e9:.2f} Gbit/s"
