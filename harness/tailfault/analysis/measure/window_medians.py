"""Scores the windows of the conditions that have no row in the attribution."""

from collections.abc import Iterator, Sequence

import numpy as np

from tailfault.analysis.measure.conditions import History
from tailfault.analysis.measure.subject import Subject
from tailfault.analysis.model.findings import WindowMedian
from tailfault.analysis.stats.percentiles import finite

_PERCENTILE = 99.0


def variant_medians(subjects: Sequence[Subject], history: History) -> Iterator[WindowMedian]:
    for condition in history.variants:
        windows = history.confirmed_windows(condition)
        for subject in subjects if windows else ():
            for signal in subject.ledger.timed:
                ms = signal.scores(list(map(signal.charges.tested, windows)), [_PERCENTILE]).ms
                if not np.isnan(ms).all():
                    yield WindowMedian(
                        workload=subject.name,
                        condition=condition,
                        endpoint=signal.endpoint,
                        percentile=_PERCENTILE,
                        ms=finite(float(np.median(ms[~np.isnan(ms)]))),
                    )
