"""The diagnosis and its companions, in every report but the page."""

import csv
import io
import shlex
from pathlib import Path

from tailfault.reports.allowance import MOST_MARKDOWN_BYTES
from tailfault.reports.run_report import report_markdown
from tailfault.reports.sections.findings import gravest_verdicts
from tailfault.reports.sections.verdict import repeat_command
from tailfault.reports.sheets import attribution_csv, percentiles_csv, slos_csv
from tests.reports import examples
from tests.reports.test_junit import suite_of
from tests.reports.test_tables import MARKDOWN, inside
from tests.reports.test_terminal import shown


def read(text):
    return list(csv.DictReader(io.StringIO(text)))


def picked(row, names):
    return [row[name] for name in names.split()]


def test_markdown_says_what_why_and_what_to_do():
    text = report_markdown(examples.explained().summary, Path("runs/a"))
    assert inside("h3", text)[0] == "1. hole, blamed: queueing at router-a"
    assert "**What to do:** Use fq_codel at router-a." in text
    assert "45% of SLO misses (90); recovered in 250 ms" in text
    assert inside("td", text)[:6] == [
        "hole",
        "cameras",
        "blamed",
        "typical p99 latency",
        "31.3 ms",
        "> timeout",
    ]
    assert inside("code", text) == ["tailfault run runs/a\n"]
    assert "Cost per million good tokens (EUR)" in text and "Mean power" not in text


def test_markdown_leaves_out_empty_sections_and_keeps_names_text():
    assert "Energy" not in report_markdown(examples.every_verdict().summary)
    text = report_markdown(examples.hostile().summary)
    assert "<script" not in MARKDOWN.render(text) and examples.HOSTILE[2] in inside("td", text)


def test_markdown_of_a_huge_run_fits_a_comment_and_says_what_it_left_out():
    text = report_markdown(examples.huge().summary)
    assert len(text.encode()) < MOST_MARKDOWN_BYTES
    assert "of 2,000 verdicts; see attribution.csv" in text


def test_the_command_that_repeats_a_run_survives_a_shell():
    command = repeat_command(examples.manifest(), Path("-it's $(here)"))
    assert shlex.split(command) == ["tailfault", "run", "./-it's $(here)"]


def test_sheets_hold_plain_numbers_and_leave_unknowns_empty():
    summary = examples.explained().summary
    hole, _, slow, _, idle, _ = read(attribution_csv(summary))
    assert picked(hole, "fault_ms lower_bound interval_high") == ["", "true", ""]
    assert picked(hole, "mechanism share_of_misses recovery_s") == ["queueing", "0.45", "0.25"]
    assert picked(slow, "effect interval_low interval_high packets") == ["0.64", "0.55", "0.72", "900"]
    assert picked(idle, "verdict effect mechanism") == ["invalid", "", ""]
    assert picked(read(slos_csv(summary))[2], "condition value limit unit") == [
        "slow",
        "50.004",
        "50.0",
        "ms",
    ]
    p99 = {row["condition"]: row for row in read(percentiles_csv(summary)) if row["percentile"] == "99.0"}
    assert picked(p99["control"], "ms censored rough") == ["31.26", "false", "true"]
    assert picked(p99[""], "ms censored samples") == ["", "true", "6300"]
    assert "'=1+1" in [row["fault"] for row in read(attribution_csv(examples.hostile().summary))]


def test_the_terminal_and_junit_give_the_diagnosis_and_pairs():
    analysis = examples.explained()
    closing_view, suite = " ".join(shown(analysis).split()), suite_of(analysis)
    for text in (closing_view, suite.find("system-out").text):
        assert "hole on cameras: queueing at router-a. " in text
        assert ". 45% of SLO misses (90); recovered in 250 ms." in text
        assert "290 ms of it waited" in text and "hole with refuse on cameras: compound" in text
    failure = suite.find("testcase[@name='p99.5 latency <= 50 ms during hole']/failure")
    assert "What to do: Use fq_codel" in failure.text


def test_an_imported_run_claims_no_packets_and_no_confirmation():
    analysis = examples.imported()
    assert {row["packets"] for row in read(attribution_csv(analysis.summary))} == {""}
    text = report_markdown(analysis.summary)
    assert "tailfault analyze --requests 'my results.csv'" in text
    assert all("k6, faults unconfirmed" in each for each in (text, shown(analysis, width=200)))


def test_a_fault_is_cleared_only_if_it_is_on_every_workload():
    both = (examples.attribution("a", "slow", "cleared"), examples.attribution("b", "slow", "inconclusive"))
    summary = examples.with_summary(examples.every_verdict(), attribution=both).summary
    assert gravest_verdicts(summary) == {"slow": "inconclusive"}
