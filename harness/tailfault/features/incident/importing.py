"""An import's steps in order: read the evidence, align it, reconstruct the incident, write its scenario."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tailfault.errors import BadInput
from tailfault.features.incident.alignment import align, extent, read_range, read_shifts
from tailfault.features.incident.evidence import Hints
from tailfault.features.incident.readers.prometheus_query import query_range
from tailfault.features.incident.reconstruction import Incident, PlayOptions, reconstruct
from tailfault.features.incident.scenario_files import scenario_files
from tailfault.features.incident.sources import Source, read_source, segmented
from tailfault.features.incident.stand_in import TrafficOptions, stand_in
from tailfault.inputs.times import read_instant
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan

ProgressFor = Callable[[Path], Callable[[float], None]]
"""Called as each file is begun. What it returns is told the share of that file that has been read."""


@dataclass(frozen=True)
class PrometheusQueries:
    url: str
    queries: Sequence[str]
    step_s: float | None
    token_env: str | None

    @property
    def names(self) -> list[str]:
        """A query's own text may hold addresses, which stay out of the scenario."""
        return [f"query-{number}" for number in range(1, len(self.queries) + 1)]


@dataclass(frozen=True)
class IncidentOptions:
    files: Sequence[Path]
    prometheus: PrometheusQueries | None
    hints: Hints
    first: str | None
    last: str | None
    shifts: Sequence[str]
    """These three are as the user wrote them, since what they mean depends on the evidence."""
    play: PlayOptions
    traffic: TrafficOptions


class ImportedIncident(NamedTuple):
    incident: Incident
    notes: tuple[str, ...]
    """On the incident, and on the traffic that stands in for its own."""
    side_files: list[Path]


def import_incident(options: IncidentOptions, out: Path, progress_for: ProgressFor) -> ImportedIncident:
    """Writes the scenario `out` and its side files, and overwrites nothing. Raises BadInput."""
    _require_free([out])
    files, zone = list(dict.fromkeys(options.files)), options.hints.zone
    query_names = options.prometheus.names if options.prometheus else []
    shifts_s = read_shifts(options.shifts, [*map(str, files), *query_names])

    sources = _read(files, options.hints, progress_for)
    if options.prometheus:
        sources += _ask(options.prometheus, *_time_to_ask(sources, shifts_s, options), options.hints)
    sources = align(sources, shifts_s)
    dated = any(source.evidence.dated for source in sources)
    span = read_range(options.first, options.last, extent(sources), dated, zone)

    incident = reconstruct(sources, span, options.play)
    load = stand_in(incident, options.traffic)
    texts = scenario_files(incident, load, out, zone)
    _save(texts, out)
    return ImportedIncident(incident, (*incident.notes, *load.notes), [path for path in texts if path != out])


def _read(files: Sequence[Path], hints: Hints, progress_for: ProgressFor) -> list[Source]:
    """A file goes by its name, and by its folder's too if another has the same."""
    names, sources = Counter(path.name for path in files), []
    for path in files:
        name = f"{path.absolute().parent.name}/{path.name}" if names[path.name] > 1 else path.name
        sources.append(read_source(path, name, hints, progress_for(path)))
    return sources


def _time_to_ask(
    sources: Sequence[Source], shifts_s: dict[int, float], options: IncidentOptions
) -> tuple[float, float]:
    """The dates that were given, or else the time that the files cover."""
    given, zone = (options.first, options.last), options.hints.zone
    start_s, end_s = (None if each is None else read_instant(each, zone) for each in given)
    if any(source.evidence.dated for source in sources):
        whole = extent(align(sources, shifts_s))
        start_s, end_s = start_s or whole.start_s, end_s or whole.end_s
    if start_s is None or end_s is None or end_s <= start_s:
        raise BadInput(
            "--prometheus needs --from and a later --to as dates, such as 2025-03-01T14:00Z, "
            "or a file with dates"
        )
    return start_s, end_s


def _ask(server: PrometheusQueries, start_s: float, end_s: float, hints: Hints) -> Iterator[Source]:
    for name, query in zip(server.names, server.queries, strict=True):
        evidence = query_range(server.url, query, start_s, end_s, hints, server.step_s, server.token_env)
        yield segmented(Source(evidence, name))


def _require_free(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.exists() or path.is_symlink():
            raise BadInput(
                f"{path} is already there, and nothing is overwritten; give --out a new file's name"
            )


def _save(texts: dict[Path, str], scenario: Path) -> None:
    """All of them, once `plan` has accepted them, or none."""
    _require_free(list(texts))
    made = []
    try:
        scenario.parent.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            with path.open("x", encoding="utf-8") as file:
                made.append(path)
                file.write(text)
        make_plan(load_scenario(scenario), 0)
    except BaseException as error:
        for path in made:
            path.unlink()
        if isinstance(error, BadInput | OSError):
            raise BadInput(f"no scenario was written: {error}") from error
        raise
