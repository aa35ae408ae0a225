"""Each camera by itself. One that is blind for seconds hardly shows in the percentiles of a thousand."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailfault.analysis.measure.charges import EDGE_S
from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.ledger import Ledger
from tailfault.analysis.model.measurements import BlindSpell, CameraResult, Cameras
from tailfault.analysis.stats.arrays import Flags, Floats, Indices, Span, within
from tailfault.records import CONTROL

_WARM_UP = -1


@dataclass(frozen=True)
class _Spells:
    """Every run of missed frames, with one entry in each array."""

    source: Indices
    began_s: Floats
    length_s: Floats
    frames: Indices
    to_the_end: Flags
    condition: Indices
    """A place in `History.conditions`."""
    in_washout: Flags

    @cached_property
    def _longest_first(self) -> Indices:
        return np.lexsort((self.began_s, -self.length_s.round(6)))

    def longest_by(self, keys: Indices) -> dict[int, int]:
        """Of those that are as long, the first."""
        order = self._longest_first
        found, first = np.unique(keys[order], return_index=True)
        return dict(zip(found.tolist(), order[first].tolist(), strict=True))

    def told(self, row: int | None, schedule: PlayedSchedule) -> BlindSpell | None:
        if row is None:
            return None
        return BlindSpell(
            source=int(self.source[row]),
            began_s=round(self.began_s[row], 6),
            length_s=round(self.length_s[row], 6),
            missed_frames=int(self.frames[row]),
            condition=None if self.condition[row] == _WARM_UP else schedule.conditions[self.condition[row]],
            in_washout=bool(self.in_washout[row]),
            to_the_end=bool(self.to_the_end[row]),
        )


def watch_cameras(ledger: Ledger, schedule: PlayedSchedule) -> Cameras | None:
    traffic = ledger.traffic
    if traffic.info.kind != "camera" or not len(traffic.rows):
        return None
    source = traffic.sources()
    missed = traffic.failed if traffic.missed_deadline is None else traffic.missed_deadline
    spells = _find_spells(ledger, source, missed, schedule)
    frames = np.bincount(source, minlength=traffic.info.sources)
    misses = np.bincount(source[missed], minlength=len(frames))
    of_camera, of_condition = spells.longest_by(spells.source), spells.longest_by(spells.condition)
    cameras = [
        CameraResult(
            source=number,
            frames=int(frames[number]),
            missed_frames=int(misses[number]),
            longest_blind=spells.told(of_camera.get(number), schedule),
        )
        for number in range(len(frames))
    ]
    return Cameras(
        each=tuple(sorted(cameras, key=_worst_first)),
        longest_blind={
            name: spells.told(of_condition.get(place), schedule)
            for place, name in enumerate(schedule.conditions)
        },
    )


def _worst_first(camera: CameraResult) -> tuple[float, int]:
    return -(camera.longest_blind.length_s if camera.longest_blind else 0), -camera.missed_frames


def _find_spells(
    ledger: Ledger, source: NDArray[np.unsignedinteger[Any]], missed: Flags, schedule: PlayedSchedule
) -> _Spells:
    traffic = ledger.traffic
    order = np.argsort(source, kind="stable")
    source, missed = source[order], missed[order]
    is_first = np.concatenate([[True], source[1:] != source[:-1]])
    is_last = np.roll(is_first, -1)
    first = np.flatnonzero(missed & (is_first | ~np.roll(missed, 1)))
    last = np.flatnonzero(missed & (is_last | ~np.roll(missed, -1)))
    before_s, due_s, after_s = (
        traffic.due_s[order.take(each, mode="wrap")] for each in (first - 1, first, last + 1)
    )
    began_s = np.where(is_first[first], due_s, before_s)
    ended_s = np.where(is_last[last], schedule.horizon_s, after_s)
    charged_s = traffic.due_s.copy()
    charged_s[ledger.wait.rows] = ledger.wait.at_s
    under = _conditions(charged_s[order[first]], ledger, schedule)
    camera = source[first].astype(np.intp)
    return _Spells(camera, began_s, ended_s - began_s, last - first + 1, is_last[last], *under)


def _conditions(at_s: Floats, ledger: Ledger, schedule: PlayedSchedule) -> tuple[Indices, Flags]:
    """Where the ledger charges each frame; or if nowhere, the slot that the frame is in."""
    condition = np.where(at_s < schedule.manifest.warmup_s, _WARM_UP, schedule.conditions.index(CONTROL))
    order = np.argsort(at_s)
    at_s = at_s[order]
    faulty = [window for window in schedule.manifest.windows if window.condition != CONTROL]
    for place, name in enumerate(schedule.conditions):
        slots = [Span(w.start_s, w.washout_end_s) for w in faulty if w.condition == name]
        condition[order[within(at_s, slots)]] = place
    for place, name in enumerate(schedule.conditions):
        condition[order[within(at_s, ledger.wait.charges.of(name))]] = place
    in_washout = np.zeros(len(at_s), dtype=bool)
    in_washout[order[within(at_s, [Span(w.end_s, w.washout_end_s) for w in faulty])]] = True
    in_washout[order[within(at_s, [Span(w.start_s - EDGE_S, w.end_s) for w in faulty])]] = False
    return condition, in_washout
