"""What the page shows when it cannot show everything."""

import re

from tailfault.reports.allowance import fitted
from tailfault.reports.page import report_html
from tailfault.reports.plots import gauges
from tests.reports import examples


def test_a_huge_run_stays_under_6_mb_and_says_what_it_left_out():
    page = report_html(examples.huge())
    assert len(page.encode()) < 6e6
    for noun in ("20 workloads", "2,000 verdicts", "fault windows", "60 series", "200 links"):
        assert re.search(rf"Left out for size: [\d,]+ of [\d, ]*{noun}", page)


def test_allowances_shrink_until_the_text_fits():
    def write(allowance):
        return "".join(allowance.take("words", ["x" * 100] * 900, 300, "words") + allowance.left_out["words"])

    text = fitted(write, 5000)
    assert text == "x" * 3000 + "Left out for size: 870 of 900 words; see summary.json."


def test_telemetry_that_moved_under_a_harmful_fault_comes_first():
    analysis = examples.explained()
    ranked = gauges.gauges(analysis.telemetry, analysis.summary.run.windows, {"hole"})
    (queue,) = gauges.notable(ranked)
    assert (queue.series, [line.source for line in queue.lines], queue.resting) == (
        "queue_ms",
        ["router-a"],
        1,
    )
    assert [gauge.series for gauge in ranked if not gauge.lines] == ["fragments"]
    cited = gauges.notable(ranked, ["cpu_waiting_ms", "fragments"])
    assert [gauge.series for gauge in cited] == ["queue_ms", "cpu_waiting_ms"]
    assert "gpu_use" not in [gauge.series for gauge in ranked]
    assert gauges.notable(gauges.gauges(analysis.telemetry, analysis.summary.run.windows, {"slow"})) == []
