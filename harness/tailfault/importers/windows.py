"""Turns a fault list into a run's windows, and checks that the list and the log can support a verdict.

A randomised list is sorted into blocks, and refused if it was plainly never shuffled: the test takes each
block's order to be random, and with a fixed order, drift or one fault's backlog would be laid on an innocent
fault every time.
"""

import itertools
import math
import random
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailfault.analysis.measure.conditions import span_of
from tailfault.analysis.stats.arrays import Floats, Span, counts, merged, without
from tailfault.analysis.stats.binomial import shows_more_than
from tailfault.analysis.stats.power import CLEAR_BELOW
from tailfault.errors import BadInput
from tailfault.importers.fault_list import FaultList, ListedWindow
from tailfault.records import CONTROL
from tailfault.store.model import Window
from tailfault.wording import counted

Block = list[ListedWindow]

_BEYOND_CHANCE = 0.001
_ROUNDING_S = 0.002
_OR_ELSE = 'shuffle every block afresh, or leave --randomised out to see what "coincided"'
_WASHOUT_SHARE = 1 / 3
_SURELY_DUE = 10
"""Where the usual rate would bring this many requests, a window is not empty by chance."""


class Blocked(NamedTuple):
    blocks: list[Block]
    """Each holds a fault at most once. One may lack a control, and then takes no part in the test."""
    notes: list[str]


def form_blocks(listed: FaultList) -> Blocked:
    _require_comparable(listed)
    notes = []
    if any(window.block for window in listed.windows):
        groups = _as_labelled(listed)
    else:
        groups = _regular(listed.windows) or _stretches(listed)
        notes.append(
            f"The list names no blocks, so each {len(groups[0])} windows in a row were taken as one."
        )
    notes += _doubts_about_order(groups, listed)
    chance = random.Random(0)
    blocks = [block for group in groups for block in _dealt(group, chance)]
    alone = sum(len(block) for block in blocks if not _controls(block))
    if alone == len(listed.windows) - len(_controls(listed.windows)):
        raise BadInput(f"{listed.path}: no block holds both a fault and a control; give each block a control")
    if alone:
        notes.append(f"Not tested: {counted(alone, 'fault window')} whose block has no control to spare.")
    return Blocked(blocks, notes)


def _controls(windows: Sequence[ListedWindow]) -> Block:
    return [window for window in windows if window.fault == CONTROL]


def _order(windows: Sequence[ListedWindow]) -> list[str]:
    return [window.fault for window in windows]


def _require_comparable(listed: FaultList) -> None:
    if not _controls(listed.windows):
        raise BadInput(
            f'{listed.path}: --randomised needs windows with no fault on, named "{CONTROL}"; list them, '
            'or leave --randomised out to see what "coincided"'
        )
    for earlier, later in itertools.pairwise(listed.windows):
        if later.start_s < earlier.end_s - _ROUNDING_S:
            raise BadInput(
                f"{listed.path}:{later.line}: this window overlaps the one at line {earlier.line}; "
                "with --randomised, one condition is on at a time"
            )


def _as_labelled(listed: FaultList) -> list[Block]:
    groups: dict[str, Block] = {}
    for window in listed.windows:
        if window.block is None:
            raise BadInput(f"{listed.path}:{window.line}: block is empty; give every window one, or none")
        groups.setdefault(window.block, []).append(window)
    return list(groups.values())


def _cut(windows: Sequence[ListedWindow], size: int) -> list[Block]:
    return [list(windows[first : first + size]) for first in range(0, len(windows), size)]


def _regular(windows: Sequence[ListedWindow]) -> list[Block] | None:
    """The shortest runs that all hold the same conditions. The last may have been cut short."""
    for size in range(len(set(_order(windows))), len(windows) // 2 + 1):
        usual = Counter(_order(windows[:size]))
        runs = (windows[first : first + size] for first in range(size, len(windows), size))
        if all(Counter(_order(run)) <= usual for run in runs):
            return _cut(windows, size)
    return None


def _stretches(listed: FaultList) -> list[Block]:
    """For a list that was shuffled as a whole. The cuts ignore the order, which keeps the test exact."""
    counts = Counter(_order(listed.windows))
    rounds = min(counts[CONTROL], max(counts[fault] for fault in listed.faults))
    return _cut(listed.windows, min(len(listed.windows), 3 * math.ceil(len(listed.windows) / rounds)))


def _dealt(group: Block, chance: random.Random) -> list[Block]:
    """A group in which a fault recurs is dealt out at random, so that no place in it is favoured."""
    repeats = max(Counter(name for name in _order(group) if name != CONTROL).values(), default=1)
    hands: list[Block] = [[] for _ in range(repeats)]
    dealt = Counter[str]()
    for window in chance.sample(group, len(group)):
        hands[dealt[window.fault] % repeats].append(window)
        dealt[window.fault] += 1
    return hands


def _doubts_about_order(groups: list[Block], listed: FaultList) -> Iterator[str]:
    size = Counter(map(len, groups)).most_common(1)[0][0]
    orders = [_order(group) for group in groups if len(group) == size > 1]
    if len(orders) >= 3 and all(order == orders[0] for order in orders):
        raise BadInput(f"{listed.path}: every block has the same order, so it is not randomised; {_OR_ELSE}")
    for fault in listed.faults:
        if symptom := _fixed_place(fault, groups, len(listed.faults)) or _clumped(fault, listed):
            raise BadInput(f"{listed.path}: {symptom}, so it is not randomised; {_OR_ELSE}")
    for period in range(2, len(orders) // 2 + 1):
        if orders[period:] == orders[:-period] and 0.5 ** (len(orders) - period) < 20 * _BEYOND_CHANCE:
            yield (
                f"The order repeats every {period} blocks, so it does not look randomised. "
                "If it was not, no fault here can be blamed or cleared."
            )
            return


def _fixed_place(fault: str, groups: list[Block], faults: int) -> str | None:
    places, chance = set[int](), 1.0
    for group in groups:
        order = [name for name in _order(group) if name in (fault, CONTROL)]
        if order.count(fault) == 1 and len(order) > 1:
            chance /= len(order) if places else 1
            places.add(order.index(fault))
    fixed = len(places) == 1 and chance * faults < _BEYOND_CHANCE
    return f"{fault} has the same place among the controls in every block" if fixed else None


def _clumped(fault: str, listed: FaultList) -> str | None:
    """Before and after: so few changes between the fault and the controls that no shuffle would give them."""
    order = [name for name in _order(listed.windows) if name in (fault, CONTROL)]
    own = order.count(fault)
    changes = sum(earlier != later for earlier, later in itertools.pairwise(order))
    # Of all orders, no more than len(order) have two changes or fewer.
    clumped = (
        changes <= 2 and len(order) * len(listed.faults) / math.comb(len(order), own) < 20 * _BEYOND_CHANCE
    )
    return f"the windows of {fault} are not mixed with the controls" if clumped else None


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


def _window(index: int, block: int | None, listed: ListedWindow, span: Span, washout_s: float) -> Window:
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
    controls = spans.pop(CONTROL, None) or without(logged, merged(map(span_of, windows)))
    usual, usual_s = int(counts(start_s, controls).sum()), sum(span.length_s for span in controls)
    for fault, own in spans.items() if usual else ():
        held, own_s = counts(start_s, own), sum(span.length_s for span in own)
        sent = int(held.sum())
        fewer = sent / own_s * (1 + CLEAR_BELOW) < usual / usual_s
        due = [usual / usual_s * span.length_s for span in own]
        emptied = any(count <= expected / _SURELY_DUE - 1 for count, expected in zip(held, due, strict=True))
        if emptied or (fewer and shows_more_than(usual_s / (own_s + usual_s), usual, sent + usual)):
            yield fault
