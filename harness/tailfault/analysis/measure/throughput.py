"""Tokens and good answers, counted where they arrived. A saturated service delivers less than is asked."""

from collections.abc import Iterator, Sequence

import numpy as np

from tailfault.analysis.measure.ledger import Ledger
from tailfault.analysis.measure.requests import JudgedRequests
from tailfault.analysis.stats.arrays import Flags, Floats, Span, chunks, counts, known_or_zero
from tailfault.store.model import Objective

_GOODPUT_METRICS = ("latency", "ttft", "tpot", "max_gap")
_INSTANT_S = 0.001


def within_limits(traffic: JudgedRequests, objectives: Sequence[Objective]) -> Flags:
    """The requests that goodput counts."""
    missed = traffic.missed_deadline
    good = traffic.ok.copy() if missed is None else traffic.ok & ~missed
    own = [each for each in objectives if each.workload == traffic.name]
    for metric in set(traffic.metrics).intersection(_GOODPUT_METRICS):
        if limits := [each.limit for each in own if each.metric == metric]:
            good &= ~(traffic.times(metric) > max(limits))
    return good


def answers_in(traffic: JudgedRequests, which: Flags, parts: Sequence[Sequence[Span]]) -> list[int]:
    """How many of these requests ended in each list of spans."""
    ended_s = np.sort(_reached_s(traffic, "latency_ms")[which], kind="stable")
    return [int(counts(ended_s, spans).sum()) for spans in parts]


def tokens_by(ledger: Ledger, good: Flags, edges_s: Floats) -> Floats | None:
    """How many had arrived since the first edge at each: all tokens, and those of `good` requests.

    None if the workload made none.
    """
    if not (ledger.traffic.column("output_tokens") > 0).any():
        return None
    made = np.zeros((2, len(edges_s) - 1))
    for starts_s, ends_s, tokens, are_good in _flows(ledger, good):
        for chunk in chunks(len(tokens)):
            start_s = starts_s[chunk]
            end_s = np.fmax(ends_s[chunk], start_s + _INSTANT_S)
            per_s = np.fmax(tokens[chunk], 0) / (end_s - start_s)
            rates = (per_s, per_s * are_good[chunk])
            made += _made_from(start_s, rates, edges_s) - _made_from(end_s, rates, edges_s)
    return np.pad(made.cumsum(axis=1), ((0, 0), (1, 0)))


def tokens_within(spans: Floats, edges_s: Floats, so_far: Floats) -> float:
    """Every span must begin and end at an edge."""
    return float(np.diff(so_far[np.searchsorted(edges_s, spans)]).sum())


def _flows(ledger: Ledger, good: Flags) -> Iterator[tuple[Floats, Floats, Floats, Flags]]:
    """Tokens are spread evenly over each recorded part of a stream, and the rest come with its first token.

    With no parts they are spread from its first token to its last; a whole answer's, over its wait.
    """
    traffic, parts = ledger.traffic, ledger.parts
    tokens = known_or_zero(traffic.column("output_tokens"))
    starts_s = _reached_s(traffic, "ttft_ms", "lag_ms")
    ends_s = _reached_s(traffic, "last_token_ms", "latency_ms")
    if parts and (in_parts := known_or_zero(parts.column("tokens"))).any():
        yield parts.column("since_s"), parts.column("until_s"), in_parts, good[parts.rows]
        # Requests that were due at one instant share their parts, so the first takes what is left of all.
        first = np.searchsorted(traffic.due_s, traffic.due_s)
        flowed = np.bincount(first[parts.rows], in_parts, len(tokens))
        tokens, ends_s = (
            np.bincount(first, tokens, len(tokens)).astype(float) - flowed,
            np.where(flowed, starts_s, ends_s),
        )
    yield starts_s, ends_s, tokens, good


def _reached_s(traffic: JudgedRequests, column: str, fallback: str = "lag_ms") -> Floats:
    ms = traffic.column(column)
    if (unknown := np.isnan(ms)).any():
        ms[unknown] = known_or_zero(traffic.column(fallback)[unknown])
    ms /= 1000
    ms += traffic.due_s
    return ms


def _made_from(since_s: Floats, rates: Sequence[Floats], edges_s: Floats) -> Floats:
    """What requests would make between each two edges, if each began at its `since_s` and never stopped."""
    since_s, pieces = since_s.clip(edges_s[0], edges_s[-1]), len(edges_s) - 1
    piece = np.searchsorted(edges_s[1:-1], since_s)
    left_s = edges_s[1:][piece] - since_s
    made = []
    for per_s in rates:
        joining = np.bincount(piece, per_s, pieces)
        under_way = np.cumsum(joining) - joining
        made.append(np.bincount(piece, per_s * left_s, pieces) + under_way * np.diff(edges_s))
    return np.array(made)
