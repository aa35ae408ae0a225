"""`tailfault incident import`."""

import shlex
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
    from tailfault.features.incident.evidence import Quantity
    from tailfault.features.incident.reconstruction import Incident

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
    out: Annotated[Path, _option("SCENARIO", "The scenario to write. The files that it needs go beside it.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE",
            help="Ping output, series, captures, link events, Mahimahi traces, request logs.",
        ),
    ] = None,
    first: Annotated[
        str | None,
        _option(
            "TIME",
            "Where to start: a date, a time of day (14:05), or a time from the start (90s) or end (-90s).",
            "--from",
        ),
    ] = None,
    last: Annotated[str | None, _option("TIME", "Where to stop, written as for --from.", "--to")] = None,
    zone: Annotated[
        str | None,
        _option(
            "ZONE",
            "The zone of times that name none, such as Europe/Berlin or +02:00. Default: UTC.",
            "--zone",
        ),
    ] = None,
    shift: Annotated[
        list[str] | None,
        _option("FILE=TIME", "Correct one file's clock, as in ping.log=-1.5s. Repeat it for other files."),
    ] = None,
    drop_quiet: Annotated[
        bool, typer.Option("--drop-quiet", help="Cut quiet time, keeping 5 s on each side of every episode.")
    ] = False,
    as_recorded: Annotated[
        bool, typer.Option("--as-recorded", help="Replay each series as it is, in place of episodes.")
    ] = False,
    baseline: Annotated[
        bool | None,
        typer.Option(
            "--baseline/--no-baseline",
            help="Add the real path's usual round trip to the whole run."
            " Default: only if episodes cover over 80% of it.",
        ),
    ] = None,
    prometheus: Annotated[str | None, _option("URL", "A Prometheus server to ask for each --query.")] = None,
    query: Annotated[
        list[str] | None,
        _option("PROMQL", "A query that gives a round trip, a loss or a rate. It can be repeated."),
    ] = None,
    step: Annotated[
        str | None,
        _option("TIME", "The time between a query's readings. Default: 1s, or more for a long range."),
    ] = None,
    token_env: Annotated[
        str | None, _option("NAME", "The environment variable that holds Prometheus's bearer token.")
    ] = None,
    interval: Annotated[
        str | None, _option("TIME", "The time between pings, for a log that has no timestamps.")
    ] = None,
    quantity: Annotated[
        Measured | None, typer.Option(help="What a series measures, if its name does not say.")
    ] = None,
    unit: Annotated[
        str | None,
        _option("UNIT", "The unit of a series that names none, such as ms, % or Mbit/s.", "--unit"),
    ] = None,
    interface: Annotated[
        str | None, _option("NAME", "Read only this interface's link events. Default: every interface's.")
    ] = None,
    year: Annotated[
        int | None,
        typer.Option(
            "--year", min=1971, max=2200, metavar="YEAR", help="The year of a syslog file's first line."
        ),
    ] = None,
    url: Annotated[
        str | None,
        _option("URL", "Have the scenario load this server, in place of the simulated one.", "--url"),
    ] = None,
    rate: Annotated[
        str | None,
        _option(
            "RATE",
            "The scenario's request rate, such as 50/s, in place of a request log's arrivals.",
            "--rate",
        ),
    ] = None,
    size: Annotated[
        str | None, _option("SIZE", "The size of each of the scenario's requests, such as 12kB.", "--size")
    ] = None,
    timeout: Annotated[str | None, _option("TIME", "The timeout of each request, such as 1s.")] = None,
) -> None:
    """Write a scenario that plays an incident again, from the evidence that it left."""
    from tailfault.cli.screen import console, say
    from tailfault.features.incident.evidence import Hints
    from tailfault.features.incident.importing import IncidentOptions, PrometheusQueries, import_incident
    from tailfault.features.incident.reconstruction import PlayOptions
    from tailfault.features.incident.stand_in import MOST_BYTES, TrafficOptions

    if bool(prometheus) != bool(query) or ((step or token_env) and not prometheus):
        raise BadInput("--prometheus and --query go together, and --step and --token-env go with them")
    if not files and not prometheus:
        raise BadInput("give the files of evidence, such as: tailfault incident import ping.log --out FILE")
    hints = Hints(
        zone=_zone(zone),
        year=year,
        interval_s=optional_amount(units.DURATION, interval, "--interval"),
        quantity=_QUANTITIES[quantity] if quantity else None,
        unit=unit,
        interface=interface,
        timeout_s=optional_amount(units.DURATION, timeout, "--timeout"),
    )
    traffic = TrafficOptions(
        url,
        optional_amount(units.EVENT_RATE, rate, "--rate"),
        optional_amount(units.SIZE, size, "--size", MOST_BYTES),
        hints.timeout_s,
    )
    step_s = optional_amount(units.DURATION, step, "--step")
    options = IncidentOptions(
        files=files or [],
        prometheus=PrometheusQueries(prometheus, query or [], step_s, token_env) if prometheus else None,
        hints=hints,
        first=first,
        last=last,
        shifts=shift or [],
        play=PlayOptions(drop_quiet, as_recorded, baseline),
        traffic=traffic,
    )

    imported = import_incident(options, out, _Progress)

    screen = console()
    for line in _summary(imported.incident, imported.notes, hints.zone):
        say(screen, line.replace("\n", "\\n"))
    beside = ", ".join(path.name for path in imported.side_files)
    say(screen, f"\nWrote {out}" + (f", and beside it {beside}" if beside else ""))
    say(screen, f"Next: tailfault run {shlex.quote(str(out))}")


def _zone(written: str | None) -> tzinfo | None:
    from tailfault.inputs.times import read_zone

    zone = None if written is None else read_zone(written)
    if written is not None and zone is None:
        raise BadInput(f'--zone: "{written}" is not a zone; write one such as Europe/Berlin, UTC or +02:00')
    return zone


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


def _summary(incident: "Incident", notes: Sequence[str], zone: tzinfo | None) -> Iterator[str]:
    from tailfault.features.incident.scenario_files import account, time_map

    for source in incident.sources:
        yield f"{source.name}: {source.evidence.kind}. {source.evidence.facts}".strip()
        yield from (f"  {note}" for note in (*source.evidence.notes, source.placed) if note)
    yield from ("", *time_map(incident, zone))
    width = max(map(len, incident.episodes), default=0)
    for name, episode in incident.episodes.items():
        when = f"at {episode.start_s:6.2f} s for {episode.length_s:5.2f} s"
        yield f"  {name:<{width}}  {when}  {account(episode)}"
    yield from ("", *(f"- {note}" for note in notes))
