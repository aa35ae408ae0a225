"""When each condition holds: the `schedule` key, and the seeded windows that follow from it."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from tailfault.analysis.stats.power import CONTROLS, FULL_WINDOW, advised_blocks, min_blocks
from tailfault.faults.fault import Fault
from tailfault.mitigations.mitigation import Mitigation
from tailfault.records import CONTROL
from tailfault.settings import MAX_DURATION_S, PositiveSeconds, Seconds, SettingError, Settings
from tailfault.store.model import Window
from tailfault.workloads.traffic import Grid

MAX_WINDOWS = 20_000

_STEADY_S = 30.0
_WARMUP_S = 2.0
_USUAL_WINDOWS_S = (1.5, 10.0)
_REQUESTS_IN_A_ROW = 4
_TIMELINE_WASHOUT_S = 1.0
_BLOCKS_FOR_PAIRS = 35


class Condition(NamedTuple):
    faults: tuple[str, ...] = ()
    mitigation: str | None = None
    build: str | None = None
    """None for the first, against which the others are measured."""

    @classmethod
    def of(cls, *faults: str) -> "Condition":
        return cls(faults)

    @property
    def name(self) -> str:
        """Such as "flood+cut", "flood with classes" or "control on new"."""
        mitigated = f" with {self.mitigation}" if self.mitigation else ""
        return ("+".join(self.faults) or CONTROL) + mitigated + (f" on {self.build}" if self.build else "")

    @property
    def is_plain(self) -> bool:
        return self.mitigation is None and self.build is None


_CONTROL = Condition()


def conditions_of(
    faults: Mapping[str, Fault],
    pairs: Sequence[tuple[str, str]],
    mitigations: Mapping[str, Mitigation],
    builds: Sequence[str],
) -> list[Condition]:
    """Each fault alone and each pair; then those, and the control, with each mitigation and later build."""
    plain = [*map(Condition.of, faults), *(Condition.of(*pair) for pair in pairs)]
    bases = {condition.name: condition for condition in (Condition(), *plain)}
    mitigated = [
        bases[base]._replace(mitigation=name)
        for name, mitigation in mitigations.items()
        for base in dict.fromkeys(tried_against(mitigation, faults))
        if base in bases
    ]
    return [
        *plain,
        *mitigated,
        *(base._replace(build=build) for build in builds[1:] for base in bases.values()),
    ]


def tried_against(mitigation: Mitigation, faults: Mapping[str, Fault]) -> Sequence[str]:
    return mitigation.against or [
        name for name, fault in faults.items() if fault.kind != "placebo" and mitigation.suits(fault)
    ]


class Episode(Settings):
    fault: str
    """The name of the fault to play."""
    at: Seconds
    """When it starts, from the start of the run."""
    length: PositiveSeconds = Field(alias="for", ge=0.001)
    """How long it stays on."""


class ScheduleSettings(Settings):
    blocks: int | None = Field(None, ge=1, le=MAX_WINDOWS)
    """How many times each condition is played. By default 8; 13 where a mitigation or a build meets a fault;
    35 with pairs; more if the number of tests needs it."""
    window: PositiveSeconds | None = Field(None, ge=0.1)
    """How long each condition is held. By default, long enough for 100 requests of the slowest workload (1.5s
    to 10s), four times the preflight request, and 1.5 times the longest fault."""
    washout: Seconds | None = None
    """The fault-free time after each window, in which the system recovers. By default a third of the window
    and at least twice the preflight request; 1s in a timeline."""
    warmup: Seconds | None = None
    """Load at the start of the run that is not judged. It is part of `duration`; by default 2s before a
    switchback, and otherwise none."""
    duration: PositiveSeconds | None = None
    """The length of the run, in place of `blocks`. With faults and no timeline, as many whole blocks are
    played as fit."""
    timeline: tuple[Episode, ...] = ()
    """Plays each fault at a time that you choose, in place of shuffled windows. It needs a `duration`."""

    @model_validator(mode="after")
    def _is_one_kind_of_schedule(self) -> Self:
        if self.duration and self.blocks:
            raise SettingError("blocks and duration both set the run's length; keep one", "duration")
        if self.duration and (self.warmup or 0) >= self.duration:
            raise SettingError("is part of the duration, so it must be shorter", "warmup")
        if self.timeline and (self.duration is None or self.window):
            raise SettingError("a timeline goes with a duration, and not with blocks or a window", "timeline")
        ends: dict[str, float] = {}
        for position, episode in sorted(enumerate(self.timeline), key=lambda pair: pair[1].at):
            if episode.at + episode.length > (self.duration or 0) + 1e-9:
                raise SettingError("ends after the run does; lengthen the duration", "timeline", position)
            if episode.at < (self.warmup or 0):
                raise SettingError("begins during the warm-up; start it later", "timeline", position)
            if episode.at < ends.get(episode.fault, 0):
                raise SettingError(f"begins while {episode.fault} is still on", "timeline", position)
            ends[episode.fault] = round(episode.at + episode.length, 9)
        return self


class WindowNeeds(NamedTuple):
    """What the workloads and faults ask of a window, for where the scenario leaves it open."""

    workloads: int
    slowest_rps: float
    """Of those that have a rate; infinite if all are closed loops."""
    request_s: float
    """How long the preflight's slowest request took, to its first token if it streams; 0 before it."""
    longest_fault_s: float


@dataclass(frozen=True)
class Schedule:
    mode: Literal["switchback", "steady", "timeline"]
    grid: Grid
    windows: tuple[Window, ...]
    settings: ScheduleSettings
    """With nothing left open, so that it gives these windows again."""


def make_schedule(
    settings: ScheduleSettings, played: Sequence[Condition], needs: WindowNeeds, seed: int
) -> Schedule:
    """Raises SettingError."""
    if settings.timeline:
        return _timeline(settings)
    if played:
        return _switchback(settings, played, needs, seed)
    return _steady(settings, needs)


def length_of(window: Window) -> float:
    """In seconds, and the same for windows that differ only by rounding."""
    return round(window.end_s - window.start_s, 9)


def baselines_of(variants: Sequence[Condition]) -> int:
    """How many windows of a block the worst placed of these mitigations and builds is compared with."""
    return 1 if any(each.faults for each in variants) else CONTROLS


def _steady(settings: ScheduleSettings, needs: WindowNeeds) -> Schedule:
    warmup_s, duration_s = settings.warmup or 0.0, settings.duration
    if duration_s is None:
        slots = CONTROLS * (settings.blocks or 0)
        duration_s = warmup_s + (slots * sum(_slot(settings, needs)) or _STEADY_S)
    if duration_s > MAX_DURATION_S:
        raise SettingError("is past the limit of 7 days; use fewer blocks")
    resolved = ScheduleSettings.model_construct(duration=duration_s, warmup=warmup_s)
    window = _window(0, None, _CONTROL, warmup_s, duration_s, duration_s)
    return Schedule("steady", Grid(duration_s, warmup_s), (window,), resolved)


def _timeline(settings: ScheduleSettings) -> Schedule:
    assert settings.duration is not None
    washout_s = _TIMELINE_WASHOUT_S if settings.washout is None else settings.washout
    windows = []
    for index, episode in enumerate(sorted(settings.timeline, key=lambda episode: episode.at)):
        end_s = episode.at + episode.length
        washout_end_s = min(end_s + washout_s, settings.duration)
        windows.append(_window(index, None, Condition.of(episode.fault), episode.at, end_s, washout_end_s))
    resolved = settings.model_copy(update={"washout": washout_s})
    return Schedule("timeline", Grid(settings.duration, settings.warmup or 0.0), tuple(windows), resolved)


def _switchback(
    settings: ScheduleSettings, played: Sequence[Condition], needs: WindowNeeds, seed: int
) -> Schedule:
    conditions = [_CONTROL] * CONTROLS + list(played)
    warmup_s = _WARMUP_S if settings.warmup is None else settings.warmup
    window_s, washout_s = _slot(settings, needs)
    slot_s = window_s + washout_s
    block_s = slot_s * len(conditions)
    blocks = settings.blocks or _usual_blocks(played, needs.workloads)
    if settings.duration:
        blocks = math.floor((settings.duration - warmup_s) / block_s + 1e-9)
        if blocks < 1:
            raise SettingError(
                f"is too short to play each fault once, which takes {warmup_s + block_s:g}s; lengthen it, or"
                " say when each plays, as timeline: [{fault: NAME, at: 2s, for: 3s}]",
                "duration",
            )
    duration_s = round(warmup_s + blocks * block_s, 9)
    if blocks * len(conditions) > MAX_WINDOWS or duration_s > MAX_DURATION_S:
        raise SettingError(f"is past the limit of {MAX_WINDOWS:,} windows and 7 days; use fewer blocks")

    shuffler = random.Random(f"{seed} schedule")
    windows: list[Window] = []
    for block in range(blocks):
        for condition in shuffler.sample(conditions, len(conditions)):
            start_s = warmup_s + len(windows) * slot_s
            windows.append(
                _window(len(windows), block, condition, start_s, start_s + window_s, start_s + slot_s)
            )
    grid = Grid(duration_s, warmup_s, slot_s, window_s, len(conditions))
    resolved = ScheduleSettings.model_construct(
        blocks=blocks, window=window_s, washout=washout_s, warmup=warmup_s
    )
    return Schedule("switchback", grid, tuple(windows), resolved)


def _usual_blocks(played: Sequence[Condition], workloads: int) -> int:
    """Faults are tested one way, and mitigations and builds both ways; each family is corrected apart."""
    variants = [each for each in played if not each.is_plain]
    baselines = baselines_of(variants)
    return max(
        _BLOCKS_FOR_PAIRS if any(len(each.faults) > 1 for each in played) else advised_blocks(baselines),
        min_blocks(workloads * (len(played) - len(variants))),
        min_blocks(2 * workloads * len(variants), baselines),
    )


def _slot(settings: ScheduleSettings, needs: WindowNeeds) -> tuple[float, float]:
    """A window holds about 100 requests and outlasts one several times; a washout covers one twice."""
    shortest_s, longest_s = _USUAL_WINDOWS_S
    enough_s = min(FULL_WINDOW / needs.slowest_rps, longest_s)
    wanted_s = max(shortest_s, enough_s, _REQUESTS_IN_A_ROW * needs.request_s, 1.5 * needs.longest_fault_s)
    window_s = settings.window or _up_to_half_seconds(wanted_s)
    if settings.washout is not None:
        return window_s, settings.washout
    return window_s, _up_to_half_seconds(max(window_s / 3, 2 * needs.request_s))


def _up_to_half_seconds(seconds: float) -> float:
    return math.ceil(seconds * 2 - 1e-9) / 2


def _window(index: int, block: int | None, condition: Condition, *edges_s: float) -> Window:
    start_s, end_s, washout_end_s = (round(edge_s, 9) for edge_s in edges_s)
    return Window(
        index=index,
        block=block,
        condition=condition.name,
        faults=condition.faults,
        mitigation=condition.mitigation,
        build=condition.build,
        start_s=start_s,
        end_s=end_s,
        washout_end_s=washout_end_s,
    )
