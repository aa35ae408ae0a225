"""Counts, percentiles and rates of one workload, over the whole run and under each condition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tailfault.analysis.arrays import Flags, Floats, Span, within
from tailfault.analysis.cameras import watch_cameras
from tailfault.analysis.conditions import History
from tailfault.analysis.percentiles import distribution
from tailfault.analysis.results import Measures, WorkloadResult
from tailfault.analysis.subject import Subject
from tailfault.analysis.traffic import Traffic
from tailfault.records import Outcome
from tailfault.store.model import Objective

_GOODPUT_METRICS = ("latency", "ttft", "tpot", "max_gap")
_TOKEN_COLUMNS = ("output_tokens", "input_tokens", "cached_tokens")
_ERRORS_SHOWN = 5


def measure_workload(subject: Subject, history: History) -> WorkloadResult:
    """Its counts cover every record. Its percentiles and rates cover those that are judged."""
    traffic, sending = subject.traffic, subject.sending
    objectives = [each for each in history.manifest.objectives if each.workload == traffic.name]
    meter = _Meter(traffic, objectives)
    recorded = traffic.records.workload == traffic.name
    whole_run = dict(meter.over([Span(0, history.horizon_s)])) | _tally(traffic.records.outcome[recorded])
    return WorkloadResult(
        **whole_run,
        offered_rps=None if traffic.info.closed_loop else traffic.info.offered_rps,
        closed_loop=traffic.info.closed_loop,
        achieved_rps=sending.achieved_rps,
        send_lag=sending.lag,
        generator_kept_up=sending.problem is None,
        overloaded=subject.holding.overloaded,
        conditions={
            condition: meter.over(history.spans(condition, subject.margins.request_s))
            for condition in history.conditions
        },
        errors=dict(list(_commonest(traffic.records.error[recorded]).items())[:_ERRORS_SHOWN]),
        cameras=watch_cameras(traffic, history),
        stages={stage.name: stage.result() for stage in subject.stages},
    )


class _Meter:
    def __init__(self, traffic: Traffic, objectives: Sequence[Objective]) -> None:
        self.traffic = traffic
        self.percentiles = {each.percentile for each in objectives if each.percentile is not None}
        self.times = {metric: traffic.times(metric) for metric in traffic.metrics}
        self.good = self._within_limits(objectives)
        self.tokens = {column: traffic.column(column) for column in _TOKEN_COLUMNS}

    def _within_limits(self, objectives: Sequence[Objective]) -> Flags:
        good = self.traffic.ok.copy()
        if self.traffic.missed_deadline is not None:
            good &= ~self.traffic.missed_deadline
        for metric in _GOODPUT_METRICS:
            limits = [each.limit for each in objectives if each.metric == metric]
            if limits and metric in self.times:
                good &= ~(self.times[metric] > max(limits))
        return good

    def over(self, spans: Sequence[Span]) -> Measures:
        traffic = self.traffic
        chosen = within(traffic.due_s, spans)
        length_s = sum(span.length_s for span in spans)
        seconds = length_s if chosen.any() else 0
        missed = traffic.missed_deadline
        output_tokens = self._total("output_tokens", chosen & traffic.ok)
        return Measures(
            **_tally(traffic.records.outcome.iloc[traffic.rows[chosen]]),
            metrics={name: distribution(ms[chosen], self.percentiles) for name, ms in self.times.items()},
            deadline_misses=int(missed[chosen].sum()) if missed is not None and seconds else None,
            goodput_rps=int(self.good[chosen].sum()) / seconds if seconds else None,
            output_tokens_per_s=None if output_tokens is None else output_tokens / seconds,
            input_tokens=self._total("input_tokens", chosen),
            cached_tokens=self._total("cached_tokens", chosen),
            sent_rps=int(traffic.sent[chosen].sum()) / length_s if length_s else None,
        )

    def _total(self, column: str, chosen: Flags) -> int | None:
        known: Floats = self.tokens[column][chosen]
        return None if np.isnan(known).all() else int(np.nansum(known))


def _tally(outcomes: "pd.Series[Any]") -> dict[str, Any]:
    tally = _commonest(outcomes)
    ok = tally.get(Outcome.OK, 0)
    return {"scheduled": len(outcomes), "ok": ok, "failed": len(outcomes) - ok, "outcomes": tally}


def _commonest(words: "pd.Series[Any]") -> dict[str, int]:
    present = [(str(word), int(count)) for word, count in words.value_counts().items() if count]
    return dict(sorted(present, key=lambda item: (-item[1], item[0])))
