"""The episodes that were kept, as a scenario of their own: a switchback wherever one can hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tailfault import units
from tailfault.analysis.stats.arrays import Span
from tailfault.analysis.stats.power import CONTROLS
from tailfault.faults.replay import Replay
from tailfault.features.search.shrink.arrivals import TimelinePiece, as_settings
from tailfault.features.search.shrink.delta_debugging import Candidate
from tailfault.features.search.shrink.incident import IncidentTimeline
from tailfault.features.search.shrink.results import Shrunk
from tailfault.records import CONTROL
from tailfault.scenario.forecast import about
from tailfault.scenario.loading import varied
from tailfault.scenario.plan import make_plan
from tailfault.scenario.scenario import Scenario
from tailfault.scenario.schedule import Condition, Episode
from tailfault.scenario.writing import as_written, commented, secret_remarks
from tailfault.wording import duration

_BLOCKS_FOR_THE_GATE = 20
_STEADY_WINDOWS_S = (1.5, 10.0)
_LEAST_WINDOW_S = 0.1
_COMMENTS = {
    "load": "The lowest that was shown to breach.",
    "faults": "The episodes that were kept. A placebo changes nothing: a run that blames one is invalid.",
    "pairs": "Each is played alone, and both together.",
    "slos": "These fail for as long as the incident can happen again.",
}


class Smaller(NamedTuple):
    scenario: Scenario
    condition: str | None
    """The one that should be blamed; None if the scenario had to stay a timeline."""
    remarks: tuple[str, ...]


def write_smaller(
    incident: IncidentTimeline, shrunk: Shrunk, findings: Sequence[str], source: str, seed: int, out: Path
) -> Smaller:
    """For a search that kept some episodes. `findings` head the file, and `source` names the original."""
    assert shrunk.kept and shrunk.load is not None
    filled, kept = replace(incident, filling_s=shrunk.filling_s), Candidate(shrunk.kept, shrunk.load)
    smaller = smaller_scenario(filled, kept, shrunk.quiet_s, out.parent / out.stem)
    data = as_written(make_plan(smaller.scenario, seed), out.parent)
    data["schedule"].pop("max_duration", None)  # it is the default, and would clash with `blocks`
    remarks = (*smaller.remarks, *secret_remarks(data))
    # Why a run broke may quote this machine's paths, which have no place in a file that is kept.
    lasting = [each for each in findings if each != shrunk.reason]
    head = [f"Shrunk from {source}, with seed {seed}.", *lasting, *remarks]
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(commented(data, head, _COMMENTS), encoding="utf-8")
    return smaller._replace(remarks=remarks)


def smaller_scenario(incident: IncidentTimeline, kept: Candidate, quiet_s: float, traces: Path) -> Smaller:
    """Writes the arrivals that it needs, with names that begin as `traces` does."""
    episodes = [incident.episodes[place] for place in kept.episodes]
    together = Span(episodes[-1].at, min(each.at + each.length for each in episodes))
    if len(episodes) <= 2 and together.length_s > 1e-6:
        return _switchback(incident, kept, together, quiet_s, traces)
    cannot = "more than two faults at once" if together.length_s > 1e-6 else "faults that follow one another"
    sections = incident.sections(incident.lay_out([kept], quiet_s), kept.load, traces)
    slos = _slos(incident, [each.fault for each in episodes], None)
    remark = (
        f"A switchback cannot hold {cannot}, so this is still a timeline, with its quiet time cut. Its SLOs "
        'can fail a build, but its faults can only have "coincided".'
    )
    return Smaller(varied(incident.scenario, **sections, slos=slos, seed=None), None, (remark,))


def _switchback(
    incident: IncidentTimeline, kept: Candidate, together: Span, quiet_s: float, traces: Path
) -> Smaller:
    episodes = [incident.episodes[place] for place in kept.episodes]
    names = [each.fault for each in episodes]
    faults = [incident.scenario.faults[name] for name in names]
    window_s = max(together.length_s, _LEAST_WINDOW_S, *(each.shortest_window_s() for each in faults))
    if all(each.injected_ms() is not None for each in faults):  # a steady delay is the same at any length
        window_s = min(max(window_s, _STEADY_WINDOWS_S[0]), _STEADY_WINDOWS_S[1])
    pairs = [names] if len(names) == 2 else []
    block_s = (CONTROLS + len(names) + len(pairs) + 1) * (window_s + quiet_s)
    written = incident.faults([*names, incident.placebo]) | dict(
        _from_the_overlap(incident, episodes, together)
    )
    condition, span = Condition.of(*names).name, incident.span(kept.episodes)
    arrivals = TimelinePiece(Span(span.start_s - quiet_s, span.end_s), quiet_s - span.start_s)
    schedule = {
        "window": window_s,
        "washout": quiet_s,
        "warmup": incident.warmup_s or None,
    }
    scenario = varied(
        incident.scenario,
        seed=None,
        load=units.MULTIPLE.format(kept.load),
        workloads=incident.recorded.workloads([arrivals], "loop", traces),
        faults=written,
        pairs=pairs,
        schedule={key: units.DURATION.format(round(value, 6)) for key, value in schedule.items() if value},
        slos=_slos(incident, names, condition),
    )
    remarks = [
        f"It is a switchback. A gate's limits are steadiest if runs are equally long; for that, put `blocks: "
        f"{_BLOCKS_FOR_THE_GATE}` in its schedule, which takes about {about(_BLOCKS_FOR_THE_GATE * block_s)}."
    ]
    if pairs:
        remarks.append(
            f"The two overlapped for {duration(1000 * together.length_s)}. Here they start together, so "
            "whatever the first built up beforehand is not played."
        )
    return Smaller(scenario, condition, tuple(remarks))


def _from_the_overlap(
    incident: IncidentTimeline, episodes: Sequence[Episode], together: Span
) -> Iterator[tuple[str, Any]]:
    """A series goes on from where it had got to when the other fault began."""
    for episode in episodes:
        fault = incident.scenario.faults[episode.fault]
        if isinstance(fault, Replay) and episode.at < together.start_s:
            written = as_settings(incident.faults([episode.fault])[episode.fault])
            begin_s = min(fault.begin + together.start_s - episode.at, max(fault.readings.at_s[-1], 0))
            own = {key: value for key, value in written.items() if key != "begin"}
            yield episode.fault, own | {"from": units.DURATION.format(round(begin_s, 6))}


def _slos(incident: IncidentTimeline, faults: Sequence[str], pair: str | None) -> list[dict[str, Any]]:
    """What was promised during either fault of a pair is promised during both."""
    slos = []
    for slo in incident.scenario.outline.slos:
        during = [name for name in slo.during if name in (CONTROL, *faults)]
        during += [pair] if pair and pair not in during and set(during) & set(faults) else []
        if during or not slo.during:
            slos.append(slo.model_dump(mode="json", exclude_none=True) | {"during": during})
    return slos
