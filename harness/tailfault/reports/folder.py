"""Puts a run's reports into its folder. A reader never finds half of one."""

from collections.abc import Iterable
from pathlib import Path

from tailfault.analysis.results import Analysis
from tailfault.errors import EnvironmentFailure
from tailfault.reports.hlog import hlog_lines
from tailfault.reports.junit import junit_xml
from tailfault.reports.markdown import report_markdown
from tailfault.reports.page import report_html
from tailfault.reports.sheets import attribution_csv, comparisons_csv, percentiles_csv, slos_csv
from tailfault.store.layout import whole_or_not_at_all
from tailfault.store.run import Run

SUMMARY = "summary.json"
JUNIT = "junit.xml"
HLOG = "latency.hlog"
PAGE = "report.html"
MARKDOWN = "report.md"
COMPARISONS = "comparisons.csv"
SHEETS = {"attribution.csv": attribution_csv, "slos.csv": slos_csv, "percentiles.csv": percentiles_csv}


def write_reports(folder: Path, run: Run, analysis: Analysis) -> None:
    """The smallest come first, so that a disk that fills up still holds the verdict."""
    _write(folder / SUMMARY, [analysis.summary.model_dump_json(indent=2).encode(), b"\n"])
    _write(folder / JUNIT, [junit_xml(analysis.summary)])
    _write(folder / MARKDOWN, [report_markdown(analysis.summary, folder).encode()])
    for name, sheet in SHEETS.items():
        _write(folder / name, [sheet(analysis.summary).encode()])
    if analysis.summary.comparisons:
        _write(folder / COMPARISONS, [comparisons_csv(analysis.summary).encode()])
    _write(folder / HLOG, map(str.encode, hlog_lines(run)))
    _write(folder / PAGE, [report_html(analysis, folder).encode()])


def _write(path: Path, parts: Iterable[bytes]) -> None:
    try:
        with whole_or_not_at_all(path) as draft, draft.open("wb") as file:
            file.writelines(parts)
    except OSError as error:
        raise EnvironmentFailure(
            f"could not write {path}: {error.strerror or error}; "
            f"once that is mended, `tailfault report {path.parent}` draws the reports again"
        ) from error
