"""A figure with one label has one value, wherever it is read."""

import csv
import html
import io
import json
import re
from xml.etree import ElementTree

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from rich.console import Console

from tailfault.analysis.analyse import analyse
from tailfault.reports.folder import write_reports
from tailfault.reports.run_report import print_summary
from tests.analysis.simulate import Fault, Stream, simulate, slo
from tests.draws import draws

WINDOW_S = 2
HARMS = {
    "stall": (Fault(stall_s=0.8), "max_gap", "longest gap", 400),
    "slow tokens": (Fault(pace=2), "tpot", "TPOT", 35),
    "late first token": (Fault(add_ms=400), "ttft", "TTFT", 300),
}
FIGURE = r"~?[\d,.]+(?: ms| s|%)"
IN_MS_OR_SHARE = {"ms": 1, "s": 1000, "%": 0.01}


def read(text):
    """A printed figure, as near as its digits say."""
    digits, unit = re.match(r"~?([\d,.]+) ?(ms|s|%)", text).groups()
    scale = IN_MS_OR_SHARE[unit]
    last_digit = 10.0 ** -len(digits.partition(".")[2])
    return pytest.approx(scale * float(digits.replace(",", "")), abs=0.51 * scale * last_digit)


def cells_of_page(page):
    for row in re.findall(r"<tr\b.*?</tr>", page, re.DOTALL):
        cells = re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", row, re.DOTALL)
        yield [" ".join(html.unescape(re.sub("<[^>]*>", "", cell)).split()) for cell in cells]


def tables_shown(folder, summary):
    terminal = io.StringIO()
    print_summary(Console(file=terminal, width=200), summary)
    markdown = (folder / "report.md").read_text().replace("\\", "")
    return {
        "terminal": [re.split(r" {2,}", line.strip()) for line in terminal.getvalue().splitlines()],
        "Markdown": [[cell.strip() for cell in line.strip("|").split("|")] for line in markdown.splitlines()],
        "HTML": list(cells_of_page((folder / "report.html").read_text())),
    }


def figures_beside(table, *labels):
    (row,) = {tuple(row) for row in table if set(labels) <= set(row)}
    return [read(cell) for cell in row if re.fullmatch(FIGURE, cell)]


def sheet_row(path, **wanted):
    with path.open(encoding="utf-8-sig") as file:
        (row,) = [row for row in csv.DictReader(file) if wanted.items() <= row.items()]
    return row


@pytest.mark.parametrize("harm", HARMS)
@settings(max_examples=draws(4), derandomize=True, deadline=None, phases=[Phase.generate])
@given(seed=st.integers(0, 10**6), log_windows=st.floats(-1, 1))
def test_every_output_gives_the_same_figures(tmp_path_factory, harm, seed, log_windows):
    fault, metric, name, limit_ms = HARMS[harm]
    run = simulate(
        {"chat": Stream(rate=25, length_s=WINDOW_S * 10**log_windows, timeout_s=120)},
        {"harm": fault, "lossy": Fault(failing=0.2)},
        objectives=[
            slo("chat", metric, 99, limit_ms, ["harm"]),
            slo("chat", "failed", None, 0.01, ["lossy"]),
        ],
        window_s=WINDOW_S,
        seed=seed,
    )
    folder, analysis = tmp_path_factory.mktemp("run"), analyse(run)
    write_reports(folder, run, analysis)
    saved = json.loads((folder / "summary.json").read_text())
    tables = tables_shown(folder, analysis.summary)
    junit = ElementTree.parse(folder / "junit.xml")
    in_junit = dict(failure.get("message").split(": ", 1) for failure in junit.iter("failure"))

    pooled_ms, share = (each["value"] for each in saved["slos"])
    harmed, lossy = (saved["workloads"]["chat"]["conditions"][each] for each in ("harm", "lossy"))
    rows = {row["fault"]: row for row in saved["attribution"]}
    assert harmed["metrics"][metric]["percentiles"]["p99"]["ms"] == pooled_ms
    assert rows["lossy"]["fault_failed_share"] == lossy["failed"] / lossy["scheduled"] == share
    in_sheets = [
        sheet_row(folder / "slos.csv", condition="harm")["value"],
        sheet_row(folder / "percentiles.csv", condition="harm", metric=metric, percentile="99.0")["ms"],
        sheet_row(folder / "slos.csv", condition="lossy")["value"],
        sheet_row(folder / "attribution.csv", fault="lossy")["fault_failed_share"],
        sheet_row(folder / "attribution.csv", fault="harm")["fault_ms"],
    ]
    typical_ms = rows["harm"]["fault_ms"]
    assert list(map(float, in_sheets)) == pytest.approx(
        [pooled_ms] * 2 + [share] * 2 + [typical_ms], rel=1e-4
    )
    assert (read(in_junit[f"p99 {name}"]), read(in_junit["failed share"])) == (pooled_ms, share)
    narrative = re.search(
        rf"harm on chat: blamed; (typical .*?) from {FIGURE} to ({FIGURE})", junit.findtext("*/system-out")
    )
    assert read(narrative[2]) == typical_ms
    for where, table in tables.items():
        assert figures_beside(table, "fail", f"p99 {name}", "harm")[0] == pooled_ms, where
        assert figures_beside(table, "fail", "failed share", "lossy")[0] == share, where
        assert figures_beside(table, "harm", "blamed", narrative[1])[1] == typical_ms, where
        assert figures_beside(table, "lossy", "blamed", "failed share")[1:] == [share, share], where
