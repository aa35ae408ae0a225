"""Scores the windows of the conditions that have no row in the attribution."""

from collections.abc import Iterator, Sequence

import numpy as np

from tailfault.analysis.conditions import History, span_of
from tailfault.analysis.gate.window_median import WindowMedian
from tailfault.analysis.percentiles import finite
from tailfault.analysis.subject import Subject

_PERCENTILE = 99.0


def variant_medians(subjects: Sequence[Subject], history: History) -> Iterator[WindowMedian]:
    for condition in history.variants:
        spans = [span_of(window) for window in history.windows_of(condition) if not history.problem(window)]
        for subject in subjects if spans else ():
            for signal in subject.signals.timed:
                ms = signal.scores(spans, [_PERCENTILE]).ms
                if not np.isnan(ms).all():
                    yield WindowMedian(
                        workload=subject.name,
                        condition=condition,
                        endpoint=signal.endpoint,
                        percentile=_PERCENTILE,
                        ms=finite(float(np.median(ms[~np.isnan(ms)]))),
                    )
