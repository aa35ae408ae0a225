"""`tailfault incident import`."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tailfault import units
from tailfault.cli.options import optional_amount
from tailfault.errors import BadInput

if TYPE_CHECKING:
    from tailfault.features.incident.evidence import Hints, Quantity
    from tailfault.features.incident.reconstruction import Incident
    from tailfault.features.incident.sources import Source

_BIG_FILE_BYTES = 20_000_000


class Measured(StrEnum):
    RTT = "rtt"
    LOSS = "loss"
    RATE = "rate"


_QUANTITIES: "dict[Measured, Quantity]" = {
    Measured.RTT: "rtt_ms",
    Measured.LOSS: "loss",
    Measured.RATE: "bits_per_s",
}


def _option(metavar: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, show_default=False)


def incident_import(
    out: Annotated[Path, _option("SCENARIO", "The scenario to write. Its side files go beside it.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE...",
            help="Ping output, series, captures, link events, Mahimahi traces, request logs.",
        ),
    ] = None,
    first: Annotated[
        str | None, _option("TIME", "A date, 14:05, 90s in, or -90s from the end.", "--from")
    ] = None,
    last: Annotated[str | None, _option("TIME", "Where to stop, in the same forms.", "--to")] = None,
    zone: Annotated[
        str | None, _option("ZONE", "For times that name none: Europe/Berlin, +02:00.", "--zone")
    ] = None,
    shift: Annotated[list[str] | None, _option("FILE=TIME", "Add this to one file's times.")] = None,
    drop_quiet: Annotated[bool, typer.Option("--drop-quiet", help="Cut long quiet spells.")] = False,
    as_recorded: Annotated[
        bool, typer.Option("--as-recorded", help="Replay each series as it is, in place of episodes.")
    ] = False,
    baseline: Annotated[
        bool | None, typer.Option("--baseline/--no-baseline", help="Play the usual round trip throughout.")
    ] = None,
    prometheus: Annotated[str | None, _option("URL", "A server to ask for --query, --from and --to.")] = None,
    query: Annotated[list[str] | None, _option("PROMQL", "A round trip, a loss or a rate.")] = None,
    step: Annotated[str | None, _option("TIME", "Between the readings of a query.")] = None,
    token_env: Annotated[str | None, _option("NAME", "The variable that holds its bearer token.")] = None,
    interval: Annotated[str | None, _option("TIME", "Between pings that have no timestamps.")] = None,
    quantity: Annotated[Measured | None, typer.Option(help="What a series is, if it does not say.")] = None,
    unit: Annotated[str | None, _option("UNIT", "Its unit, such as ms, % or Mbit/s.", "--unit")] = None,
    interface: Annotated[str | None, _option("NAME", "Whose link events count.")] = None,
    year: Annotated[int | None, typer.Option(min=1971, max=2200, help="For syslog dates.")] = None,
    url: Annotated[str | None, _option("URL", "Your server, in place of the simulated one.", "--url")] = None,
    rate: Annotated[
        str | None, _option("RATE", "Requests, such as 50/s, in place of a log's.", "--rate")
    ] = None,
    size: Annotated[str | None, _option("SIZE", "Of a request, such as 12kB.", "--size")] = None,
    timeout: Annotated[str | None, _option("TIME", "Of a request.")] = None,
) -> None:
    """Write a scenario that plays an incident again, from the evidence that it left."""
    from tailfault.cli.screen import console, say
    from tailfault.features.incident import alignment
    from tailfault.features.incident.alignment import align, extent
    from tailfault.features.incident.evidence import Hints
    from tailfault.features.incident.reconstruction import PlayOptions, reconstruct
    from tailfault.features.incident.scenario_files import scenario_files
    from tailfault.features.incident.stand_in import MOST_BYTES, TrafficOptions, stand_in

    if bool(prometheus) != bool(query) or ((step or token_env) and not prometheus):
        raise BadInput("--prometheus and --query go together, and --step and --token-env go with them")
    if not files and not prometheus:
        raise BadInput("give the files of evidence, such as: tailfault incident import ping.log --out FILE")
    _require_free([out])
    files, query = list(dict.fromkeys(files or [])), query or []
    where = None if zone is None else alignment.read_zone(zone)
    hints = Hints(
        zone=where,
        year=year,
        interval_s=optional_amount(units.DURATION, interval, "--interval"),
        quantity=_QUANTITIES[quantity] if quantity else None,
        unit=unit,
        interface=interface,
        timeout_s=optional_amount(units.DURATION, timeout, "--timeout"),
    )
    wishes = TrafficOptions(
        url,
        optional_amount(units.EVENT_RATE, rate, "--rate"),
        optional_amount(units.SIZE, size, "--size", MOST_BYTES),
        hints.timeout_s,
    )
    shifts_s = alignment.read_shifts(shift or [], [*map(str, files), *_query_names(query)])
    step_s = optional_amount(units.DURATION, step, "--step")

    sources = _read(files, hints)
    if prometheus:
        start_s, end_s = _time_to_ask(sources, shifts_s, first, last, where)
        sources += _ask(prometheus, query, start_s, end_s, hints, step_s, token_env)
    sources = align(sources, shifts_s)
    dated = any(source.evidence.dated for source in sources)
    span = alignment.read_range(first, last, extent(sources), dated, where)
    incident = reconstruct(sources, span, PlayOptions(drop_quiet, as_recorded, baseline))
    load = stand_in(incident, wishes)
    texts = scenario_files(incident, load, out, where)
    _save(texts, out)

    screen = console()
    for line in _summary(incident, load.notes, where):
        say(screen, line.replace("\n", "\\n"))
    beside = ", ".join(path.name for path in texts if path != out)
    say(screen, f"\nWrote {out}" + (f", and beside it {beside}" if beside else ""))
    say(screen, f"Next: tailfault run {shlex.quote(str(out))}")


def _read(files: Sequence[Path], hints: "Hints") -> "list[Source]":
    """A file goes by its name, and by its folder's too if another has the same."""
    from tailfault.features.incident.sources import read_source

    names, sources = Counter(path.name for path in files), []
    for path in files:
        name = f"{path.absolute().parent.name}/{path.name}" if names[path.name] > 1 else path.name
        sources.append(read_source(path, name, hints, _Progress(path)))
    return sources


class _Progress:
    """A line for each tenth of a big file, which suits a terminal and a log alike."""

    def __init__(self, path: Path) -> None:
        self._name, self._tenths = path.name, 0
        self._is_big = path.is_file() and path.stat().st_size >= _BIG_FILE_BYTES
        self._say("")

    def __call__(self, share: float) -> None:
        if int(share * 10) > self._tenths:
            self._tenths = int(share * 10)
            self._say(f": {self._tenths * 10}%")

    def _say(self, how_far: str) -> None:
        from tailfault.cli.screen import complain

        if self._is_big:
            complain(f"Reading {self._name}{how_far}")


def _query_names(queries: Sequence[str]) -> list[str]:
    """A query's own text may hold addresses, which stay out of the scenario."""
    return [f"query-{number}" for number in range(1, len(queries) + 1)]


def _time_to_ask(
    sources: "Sequence[Source]",
    shifts_s: dict[int, float],
    first: str | None,
    last: str | None,
    zone: tzinfo | None,
) -> tuple[float, float]:
    """The dates that were given, or else the time that the files cover."""
    from tailfault.features.incident.alignment import align, extent, read_date

    start_s, end_s = (None if each is None else read_date(each, zone) for each in (first, last))
    if any(source.evidence.dated for source in sources):
        whole = extent(align(sources, shifts_s))
        start_s, end_s = start_s or whole.start_s, end_s or whole.end_s
    if start_s is None or end_s is None or end_s <= start_s:
        raise BadInput(
            "--prometheus needs --from and a later --to as dates, such as 2025-03-01T14:00Z, "
            "or a file with dates"
        )
    return start_s, end_s


def _ask(
    url: str,
    queries: Sequence[str],
    start_s: float,
    end_s: float,
    hints: "Hints",
    step_s: float | None,
    token_env: str | None,
) -> "Iterator[Source]":
    from tailfault.features.incident.readers.prometheus_query import query_range
    from tailfault.features.incident.sources import Source, segmented

    for name, query in zip(_query_names(queries), queries, strict=True):
        yield segmented(Source(query_range(url, query, start_s, end_s, hints, step_s, token_env), name))


def _require_free(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.exists() or path.is_symlink():
            raise BadInput(
                f"{path} is already there, and nothing is overwritten; give --out a new file's name"
            )


def _save(texts: dict[Path, str], scenario: Path) -> None:
    """All of them, once `plan` has accepted them, or none."""
    from tailfault.scenario.loading import load_scenario
    from tailfault.scenario.plan import make_plan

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


def _summary(incident: "Incident", more_notes: Sequence[str], zone: tzinfo | None) -> Iterator[str]:
    from tailfault.features.incident.scenario_files import account, time_map

    for source in incident.sources:
        yield f"{source.name}: {source.evidence.kind}. {source.evidence.facts}".strip()
        yield from (f"  {note}" for note in (*source.evidence.notes, source.placed) if note)
    yield from ("", *time_map(incident, zone))
    width = max(map(len, incident.episodes), default=0)
    for name, episode in incident.episodes.items():
        when = f"at {episode.start_s:6.2f} s for {episode.length_s:5.2f} s"
        yield f"  {name:<{width}}  {when}  {account(episode)}"
    yield from ("", *(f"- {note}" for note in (*incident.notes, *more_notes)))
