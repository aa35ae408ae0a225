"""From a list of faults to a run's windows, and whether the log fills them as it should."""

import itertools
import statistics
from collections.abc import Iterator, Sequence

from tailfault.analysis.measure.conditions import span_of
from tailfault.analysis.stats.arrays import Floats, Span, counts
from tailfault.analysis.stats.binomial import shows_more_than
from tailfault.analysis.stats.power import CLEAR_BELOW
from tailfault.errors import BadInput
from tailfault.importers.blocks import form_blocks
from tailfault.importers.fault_list import FaultList, Listed
from tailfault.records import CONTROL
from tailfault.store.model import Window

_WASHOUT_SHARE = 1 / 3
_SURELY_DUE = 10
"""Where the usual rate would bring this many requests, a window is not empty by chance."""


def switchback_windows(listed: FaultList, blur_s: float) -> tuple[list[Window], list[str]]:
    """A window's washout is the gap before the next. It sheds the edges that rounded times could blur."""
    blocks, notes = form_blocks(listed)
    block_of = {window: number for number, block in enumerate(blocks) for window in block}
    gaps_s = [
        max(0.0, later.start_s - earlier.end_s) for earlier, later in itertools.pairwise(listed.windows)
    ]
    usual_gap_s = statistics.median(gaps_s)
    if min(gaps_s) < 0.001:
        notes.append("Some windows follow each other with no gap, so one's harm can spill into the next.")
    windows = []
    for index, (each, gap_s) in enumerate(zip(listed.windows, [*gaps_s, usual_gap_s], strict=True)):
        if each.end_s - each.start_s < 4 * blur_s - 1e-6:
            raise BadInput(
                f"{listed.path}:{each.line}: the requests' times are whole seconds, too coarse for a window "
                "under 2 s; log finer times (k6: K6_CSV_TIME_FORMAT=unix_milli, or --out json)"
            )
        span = Span(each.start_s + blur_s, each.end_s - blur_s)
        windows.append(_window(index, block_of[each], each, span, gap_s))
    if blur_s:
        notes.append("The first and last half second of each window are not judged.")
    return windows, notes


def timeline_windows(listed: FaultList) -> list[Window]:
    """Only the faults'. The time just after one is not fault-free, unless the list calls it a control."""
    windows: list[Window] = []
    next_control_s = float("inf")
    faulty = sum(each.fault != CONTROL for each in listed.windows)
    for each in reversed(listed.windows):
        if each.fault == CONTROL:
            next_control_s = each.start_s
            continue
        span = Span(each.start_s, each.end_s)
        washout_s = max(0.0, min(_WASHOUT_SHARE * span.length_s, next_control_s - span.end_s))
        windows.append(_window(faulty - 1 - len(windows), None, each, span, washout_s))
    return windows[::-1]


def _window(index: int, block: int | None, listed: Listed, span: Span, washout_s: float) -> Window:
    return Window(
        index=index,
        block=block,
        condition=listed.fault,
        faults=() if listed.fault == CONTROL else (listed.fault,),
        start_s=span.start_s,
        end_s=span.end_s,
        washout_end_s=span.end_s + washout_s,
    )


def starved_faults(start_s: Floats, windows: Sequence[Window], logged: Span) -> Iterator[str]:
    """The faults under which far fewer requests were logged than with none: the sender waited, or lost them.

    Either way the records that remain flatter the fault.
    """
    spans: dict[str, list[Span]] = {}
    for window in windows:
        if logged.start_s <= window.start_s and window.end_s <= logged.end_s:
            spans.setdefault(window.condition, []).append(span_of(window))
    controls = spans.pop(CONTROL, None) or _between(sorted(map(span_of, windows)), logged)
    usual, usual_s = int(counts(start_s, controls).sum()), sum(span.length_s for span in controls)
    for fault, own in spans.items() if usual else ():
        held, own_s = counts(start_s, own), sum(span.length_s for span in own)
        sent = int(held.sum())
        fewer = sent / own_s * (1 + CLEAR_BELOW) < usual / usual_s
        due = [usual / usual_s * span.length_s for span in own]
        emptied = any(count <= expected / _SURELY_DUE - 1 for count, expected in zip(held, due, strict=True))
        if emptied or (fewer and shows_more_than(usual_s / (own_s + usual_s), usual, sent + usual)):
            yield fault


def _between(busy: Sequence[Span], whole: Span) -> list[Span]:
    free, since_s = [], whole.start_s
    for span in [*busy, Span(whole.end_s, whole.end_s)]:
        free.append(Span(since_s, min(span.start_s, whole.end_s)))
        since_s = max(since_s, span.end_s)
    return [span for span in free if span.length_s > 0]
