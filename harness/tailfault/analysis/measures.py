"""Counts, percentiles and rates of one workload, over the whole run and under each condition."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from tailfault.analysis.arrays import Flags, Floats, Span, kept, selection, within
from tailfault.analysis.cameras import watch_cameras
from tailfault.analysis.conditions import History
from tailfault.analysis.percentiles import distribution
from tailfault.analysis.results import Measures, WorkloadResult
from tailfault.analysis.subject import Subject
from tailfault.analysis.traffic import Traffic
from tailfault.records import Outcome
from tailfault.store.model import Objective

_GOODPUT_METRICS = ("latency", "ttft", "tpot", "max_gap")
_ERRORS_SHOWN = 5


def measure_workload(subject: Subject, history: History) -> WorkloadResult:
    """Its counts cover every record. Its percentiles and rates cover those that are judged."""
    traffic, sending = subject.traffic, subject.sending
    objectives = [each for each in history.manifest.objectives if each.workload == traffic.name]
    spans = [history.spans(condition, subject.margins.request_s) for condition in history.conditions]
    judged, *conditions = _measure(traffic, objectives, [[Span(0, history.horizon_s)], *spans])
    recorded = (traffic.records.workload == traffic.name).to_numpy()
    whole_run = dict(judged) | _tally(traffic.records.outcome.array[recorded])
    return WorkloadResult(
        **whole_run,
        offered_rps=None if traffic.info.closed_loop else traffic.info.offered_rps,
        closed_loop=traffic.info.closed_loop,
        achieved_rps=sending.achieved_rps,
        send_lag=sending.lag,
        generator_kept_up=None if history.manifest.origin else sending.problem is None,
        overloaded=subject.holding.overloaded,
        conditions=dict(zip(history.conditions, conditions, strict=True)),
        errors=dict(list(_commonest(traffic.records.error.array[recorded]).items())[:_ERRORS_SHOWN]),
        cameras=watch_cameras(traffic, history),
        stages={stage.name: stage.result() for stage in subject.stages},
    )


def _measure(
    traffic: Traffic, objectives: Sequence[Objective], parts: Sequence[Sequence[Span]]
) -> Iterator[Measures]:
    """Each column serves every part before the next is read, so a large run's are never held together."""
    chosen = [within(traffic.due_s, spans) for spans in parts]
    percentiles = {each.percentile for each in objectives if each.percentile is not None}
    missed = traffic.missed_deadline
    good = within_limits(traffic, objectives)
    times = {}
    for metric in traffic.metrics:
        ms = traffic.times(metric)
        times[metric] = [distribution(kept(ms, part), percentiles) for part in chosen]
    output_tokens = _totals(traffic.column("output_tokens"), (part & traffic.ok for part in chosen))
    input_tokens = _totals(traffic.column("input_tokens"), chosen)
    cached_tokens = _totals(traffic.column("cached_tokens"), chosen)
    outcomes = traffic.records.outcome.array[selection(traffic.rows)]
    for place, (spans, part) in enumerate(zip(parts, chosen, strict=True)):
        length_s = sum(span.length_s for span in spans)
        seconds = length_s if part.any() else 0
        tokens = output_tokens[place]
        yield Measures(
            **_tally(outcomes[part]),
            metrics={metric: found[place] for metric, found in times.items()},
            deadline_misses=int(np.count_nonzero(missed & part)) if missed is not None and seconds else None,
            goodput_rps=np.count_nonzero(good & part) / seconds if seconds else None,
            output_tokens_per_s=None if tokens is None else tokens / seconds,
            input_tokens=input_tokens[place],
            cached_tokens=cached_tokens[place],
            sent_rps=np.count_nonzero(traffic.sent & part) / length_s if length_s else None,
        )


def within_limits(traffic: Traffic, objectives: Sequence[Objective]) -> Flags:
    """The requests that goodput counts."""
    missed = traffic.missed_deadline
    good = traffic.ok.copy() if missed is None else traffic.ok & ~missed
    own = [each for each in objectives if each.workload == traffic.name]
    for metric in set(traffic.metrics).intersection(_GOODPUT_METRICS):
        if limits := [each.limit for each in own if each.metric == metric]:
            good &= ~(traffic.times(metric) > max(limits))
    return good


def _totals(tokens: Floats, parts: Iterable[Flags]) -> list[int | None]:
    known = ~np.isnan(tokens)
    counted = (part & known for part in parts)
    return [int(tokens.sum(where=part)) if part.any() else None for part in counted]


def _tally(outcomes: ExtensionArray) -> dict[str, Any]:
    tally = _commonest(outcomes)
    ok = tally.get(Outcome.OK, 0)
    return {"scheduled": len(outcomes), "ok": ok, "failed": len(outcomes) - ok, "outcomes": tally}


def _commonest(words: ExtensionArray) -> dict[str, int]:
    present = [
        (str(word), int(count))
        for word, count in pd.Series(words, copy=False).value_counts().items()
        if count
    ]
    return dict(sorted(present, key=lambda item: (-item[1], item[0])))
