"""Sorts a randomised list's windows into blocks, and refuses a list that was plainly never shuffled.

The test takes each block's order to have been drawn at random. With a fixed order, drift or one fault's
backlog would be laid on an innocent fault every time.
"""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailfault.errors import BadInput
from tailfault.importers.fault_list import FaultList, Listed
from tailfault.records import CONTROL
from tailfault.wording import counted

Block = list[Listed]

_BEYOND_CHANCE = 0.001
_ROUNDING_S = 0.002
_OR_ELSE = 'shuffle every block afresh, or leave --randomised out to see what "coincided"'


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


def _controls(windows: Sequence[Listed]) -> Block:
    return [window for window in windows if window.fault == CONTROL]


def _order(windows: Sequence[Listed]) -> list[str]:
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


def _cut(windows: Sequence[Listed], size: int) -> list[Block]:
    return [list(windows[first : first + size]) for first in range(0, len(windows), size)]


def _regular(windows: Sequence[Listed]) -> list[Block] | None:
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
