"""`tailfault analyze`."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from tailfault import units
from tailfault.cli.options import Out, Verbose, optional_amount
from tailfault.cli.report import judge_folder
from tailfault.errors import BadInput, Exit

if TYPE_CHECKING:
    from tailfault.importers.histogram_log import HistogramLog, Value
    from tailfault.units import TimeUnit

PERCENTILES = "percentiles.json"


class LatencyUnit(StrEnum):
    NS = "ns"
    US = "us"
    MS = "ms"
    S = "s"


def analyze(
    requests: Annotated[
        Path,
        typer.Option(
            metavar="FILE",
            help="CSV (start,latency_ms,ok), Parquet, or a k6, vegeta, JMeter or HdrHistogram log.",
        ),
    ],
    faults: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="CSV: fault,start,end[,block]. Without it, only percentiles."),
    ] = None,
    randomised: Annotated[
        bool,
        typer.Option(
            "--randomised", "--randomized", help="The windows were shuffled, so a fault can be blamed."
        ),
    ] = False,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="The timeout that the tool used, such as 1s.")
    ] = None,
    unit: Annotated[
        LatencyUnit | None, typer.Option(help="The latencies' unit, where the file names none.")
    ] = None,
    ttft: Annotated[
        bool, typer.Option("--ttft", help="Refuse a log that has no times to the first token.")
    ] = False,
    out: Out = None,
    verbose: Verbose = False,
) -> None:
    """Judge the results of another load tool against a list of fault windows."""
    from tailfault.importers.histogram_log import is_histogram_log
    from tailfault.importers.imported_run import ImportOptions, import_run

    if randomised and faults is None:
        raise BadInput("--randomised speaks of the windows in --faults; give that too")
    timeout_s = optional_amount(units.DURATION, timeout, "--timeout", most=86_400)
    time_unit = cast("TimeUnit | None", unit and unit.value)
    folder = out or Path("runs", f"{requests.stem}-{datetime.now():%Y%m%d-%H%M%S}")
    if is_histogram_log(requests):
        raise typer.Exit(_percentiles_only(requests, time_unit, folder, asked_to_attribute=bool(faults)))

    import_run(ImportOptions(requests, faults, randomised, timeout_s, time_unit, ttft), folder)
    raise typer.Exit(judge_folder(folder, verbose).exit_code)


def _percentiles_only(path: Path, unit: "TimeUnit | None", folder: Path, asked_to_attribute: bool) -> Exit:
    from tailfault.cli.screen import complain, console, say
    from tailfault.importers.histogram_log import read_histogram_log
    from tailfault.store.layout import whole_or_not_at_all
    from tailfault.store.writer import check_free

    check_free(folder)
    log = read_histogram_log(path, unit)
    folder.mkdir(parents=True, exist_ok=True)
    with whole_or_not_at_all(folder / PERCENTILES) as draft:
        draft.write_text(log.model_dump_json(indent=2) + "\n", encoding="utf-8")
    say(console(), "\n".join([*_lines(log), f"\nSaved: {folder / PERCENTILES}"]))
    if not asked_to_attribute:
        return Exit.PASS
    complain(
        "tailfault: no fault was judged. A histogram log keeps neither when each request began nor which "
        "failed, so its values cannot be laid in windows; give a log with a row for each request"
    )
    return Exit.INCONCLUSIVE


def _lines(log: "HistogramLog") -> list[str]:
    from tailfault.wording import counted, duration

    def shown(value: "Value") -> str:
        if value.raw is None:
            return "too few values"
        figure = f"{value.raw:,}" if value.ms is None else duration(value.ms, 4)
        return f"{figure} (rough)" if value.rough else figure

    lines = [] if log.unit else ["Values are in the log's own unit, which it does not name; see --unit."]
    for each in log.tags:
        lines.append(
            f"\n{'untagged' if each.tag is None else f'tag {each.tag}'}: {counted(each.count, 'value')}"
        )
        lines += [
            f"  {name:<7}{shown(value)}" for name, value in {**each.percentiles, "max": each.max}.items()
        ]
    return lines
