"""Reads each file by what it holds, and finds its episodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC
from pathlib import Path

import numpy as np

from tailfault.analysis.stats.arrays import Span
from tailfault.errors import BadInput
from tailfault.features.incident.capture.reader import read_capture
from tailfault.features.incident.episode import Episode
from tailfault.features.incident.evidence import Evidence, Hints, MeasuredSeries
from tailfault.features.incident.readers.text_files import read_text_evidence
from tailfault.features.incident.segmentation import Segmentation, as_recorded, from_event, segment
from tailfault.importers.log_cells import HTTP_ERROR
from tailfault.importers.request_log import RequestLog, UnknownKind, read_request_log
from tailfault.inputs.cells import PER_SECOND
from tailfault.inputs.pcap import is_capture
from tailfault.wording import counted

_KINDS = (
    "ping output, a CSV or Prometheus series, a capture, `ip monitor` or syslog lines, a Mahimahi trace "
    "or a request log"
)


@dataclass(frozen=True, eq=False)
class Source:
    evidence: Evidence
    name: str
    """What the scenario calls it."""
    is_capture: bool = False
    log: RequestLog | None = None
    findings: tuple[Segmentation, ...] = ()
    """One for each series, on the file's own clock."""
    number: int = 0
    shift_s: float = 0.0
    """Added to its times, to give those that all sources share."""
    placed: str = ""
    """How that was decided, if there was a choice."""

    @property
    def span(self) -> Span:
        return Span(self.evidence.start_s + self.shift_s, self.evidence.end_s + self.shift_s)

    @property
    def is_indirect(self) -> bool:
        return self.is_capture or self.log is not None

    @property
    def watches(self) -> bool:
        """Whether it covers a stretch of time, and does not only list moments."""
        return bool(self.evidence.series) or self.is_capture

    def episodes(self) -> list[Episode]:
        found = [(place, each) for place, findings in enumerate(self.findings) for each in findings.episodes]
        found += [(-1, from_event(event, self.is_capture)) for event in self.evidence.events]
        return [self.own(episode, place) for place, episode in found]

    def own(self, episode: Episode, place: int) -> Episode:
        """On the shared clock, and under this source's name."""
        indirect = episode.indirect or self.is_indirect
        return replace(
            episode.later(self.shift_s), files=(self.name,), series=(self.number, place), indirect=indirect
        )


def read_source(path: Path, name: str, hints: Hints, progress: Callable[[float], None]) -> Source:
    """Raises BadInput."""
    if is_capture(path):
        return segmented(Source(read_capture(path, progress), name, is_capture=True))
    if evidence := read_text_evidence(path, hints):
        return segmented(Source(evidence, name))
    unit = next((each for each in PER_SECOND if each == (hints.unit or "").lower()), None)
    try:
        log = read_request_log(path, unit, hints.timeout_s)
    except UnknownKind as error:
        raise BadInput(
            f"{path}: this is no known kind of file. Evidence is {_KINDS}.\nAs a request log: {error}"
        ) from error
    log.require_starts()
    return segmented(Source(_as_evidence(log, hints), name, log=log))


def segmented(source: Source) -> Source:
    series = source.evidence.series
    if source.evidence.is_capacity:
        return replace(source, findings=tuple(Segmentation((as_recorded(each),)) for each in series))
    return replace(source, findings=tuple(segment(each, source.log is not None) for each in series))


def _as_evidence(log: RequestLog, hints: Hints) -> Evidence:
    """Its latencies stand in for round trips. An error that the server sent did cross the network."""
    date, notes = log.zero.date(), log.notes
    if date and not date.tzinfo:
        date = date.replace(tzinfo=hints.zone or UTC)
        notes += () if hints.zone else ("Its times name no zone, and are taken as UTC; see --zone.",)
    start_s = date.timestamp() if date else 0.0
    crossed = log.ok | ((log.outcomes != HTTP_ERROR) & (log.statuses < 100))
    if refusals := int((~crossed).sum()):
        notes += (
            f"The server itself failed {counted(refusals, 'request')} with an error status. No episode "
            "plays that, so a replay will fail fewer.",
        )
    latencies = MeasuredSeries(
        "rtt_ms", start_s + log.start_s[crossed], np.where(log.ok, log.latency_ms, np.inf)[crossed]
    )
    return Evidence(
        file=str(log.path),
        kind="request log",
        dated=date is not None,
        start_s=start_s,
        end_s=start_s + float(log.start_s[-1]),
        series=(latencies,),
        facts=f"{counted(len(log.ok), 'request')}, of which {(~log.ok).sum():,} failed.",
        notes=notes,
    )
