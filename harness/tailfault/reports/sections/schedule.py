"""The schedule as it was played: its blocks, what was void, and why a run until decided stopped."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from tailfault import wording
from tailfault.analysis.model.findings import Comparison
from tailfault.analysis.model.summary import Analysis, Attribution, Summary
from tailfault.records import CONTROL
from tailfault.store.model import Manifest

_ROUNDING_S = 1e-6


def why_it_stopped(summary: Summary) -> str:
    """A sentence, for a run that was to go on until it was decided, and was not cut short. Else nothing."""
    run = summary.run
    if run.max_duration_s is None or summary.ending.how != "completed":
        return ""
    ran = f"It ran for {wording.minutes(run.duration_s)}"
    rows: list[Attribution | Comparison] = [*summary.attribution, *summary.comparisons]
    verdicts = {row.verdict for row in rows} | {slo.verdict for slo in summary.slos}
    left_s, blocks_s = run.max_duration_s - run.duration_s - _ROUNDING_S, _block_lengths_s(run) or [0]
    if summary.valid and not verdicts & {"inconclusive", "invalid"}:
        if left_s < blocks_s[-1]:
            return f"{ran}, and stopped at max_duration."
        return f"{ran}, until everything was decided." if verdicts else f"{ran}."
    is_open = any(row.blocks_to_settle for row in rows) or any(slo.samples_to_settle for slo in summary.slos)
    # The block that did not fit may have had longer rests than any that was played.
    if left_s < (2 * max(blocks_s) if is_open else blocks_s[-1]):
        return f"{ran}, and stopped at max_duration before everything was decided."
    if is_open:
        return f"{ran} of at most {wording.minutes(run.max_duration_s)}, and not everything was decided."
    return f"{ran}, and stopped because more time would not decide the rest."


def _block_lengths_s(run: Manifest) -> list[float]:
    blocks = (list(own) for block, own in groupby(run.windows, lambda each: each.block) if block is not None)
    return [windows[-1].washout_end_s - windows[0].start_s for windows in blocks]


def in_words(analysis: Analysis) -> str:
    summary, run = analysis.summary, analysis.summary.run
    blocks = _blocks(analysis) if run.mode == "switchback" and run.windows else [f"{run.mode.title()}."]
    so_far = " so far" if run.until_decided else ""
    length = why_it_stopped(summary) or f"{wording.minutes(run.duration_s)} planned{so_far}."
    warmup = f"The warm-up took {wording.duration(1000 * run.warmup_s)}." if run.warmup_s else ""
    return " ".join(filter(None, (*blocks, length, warmup)))


def _blocks(analysis: Analysis) -> Iterator[str]:
    run = analysis.summary.run
    blocks = len({window.block for window in run.windows})
    windows = _times(window.end_s - window.start_s for window in run.windows)
    washouts = _times(window.washout_end_s - window.end_s for window in run.windows)
    yield f"{wording.counted(blocks, 'shuffled block')} of {windows} windows, with washouts of {washouts}."
    if run.blocks and blocks > run.blocks:
        yield f"{blocks - run.blocks:,} of them took the place of void ones."
    played = Counter(name for name, _ in {(w.condition, w.block) for w in run.windows} if name != CONTROL)
    if played and (fewest := min(played.values())) < blocks:
        most = max(played.values())
        yield f"Each condition is in {fewest:,}{f' to {most:,}' if most > fewest else ''} of the blocks."
    if void := len(analysis.void_windows):
        early = sum(bool(w.unrecovered_from) for w in run.windows if w.index in analysis.void_windows)
        too_soon = f", of which {early:,} began before the service had recovered" if early else ""
        yield f"Void windows: {void:,} of {len(run.windows):,}{too_soon}."


def _times(seconds: Iterable[float]) -> str:
    """Such as "250 ms", or "250 ms to 2 s"."""
    ordered = sorted(round(each, 3) for each in seconds)
    return " to ".join(dict.fromkeys(wording.duration(1000 * each) for each in (ordered[0], ordered[-1])))
