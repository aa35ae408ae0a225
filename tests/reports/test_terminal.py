import io
import re

import pytest
from rich.console import Console

from tailfault.analysis.analyse import analyse
from tailfault.reports.run_report import print_summary
from tailfault.store.model import Ending
from tests.analysis.simulate import recorded, slo
from tests.reports import examples, runs


def shown(analysis, width=80, encoding="utf-8"):
    output = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    print_summary(Console(file=output, width=width, force_terminal=False), analysis.summary)
    output.seek(0)
    return output.read()


def cells(text, first):
    return next(
        re.split(r" {2,}", line.strip()) for line in text.splitlines() if line.startswith(first + "  ")
    )


def test_the_headline_comes_first_and_the_faults_in_rank():
    text = shown(examples.every_verdict())
    assert text.strip().startswith("hole breaks cameras.")
    assert re.findall(r"^(\w+) +(?:blamed|inconclusive|invalid|cleared)", text, re.MULTILINE) == [
        *("hole", "refuse", "slow", "unsure", "idle", "calm")
    ]
    assert "simulated server" in text and "A warning on port." in text


def test_figures_are_whole_and_honest_at_80_columns():
    text = shown(examples.every_verdict())
    assert cells(text, "hole") == ["hole", "blamed", "> timeout", "at least 32x", "10%"]
    assert cells(text, "refuse")[2] == "failed"
    assert cells(text, "idle") == ["idle", "invalid", *["no data"] * 3]
    assert re.search(r"cameras +typical p99 latency +vs 31.3 ms +\+55% to \+72%", text)


def test_a_wide_terminal_gets_a_line_a_row():
    row = cells(shown(examples.every_verdict(), width=160), "slow")
    assert row == [
        "slow",
        "cameras",
        "blamed",
        "typical p99 latency",
        "31.3 ms",
        "51.4 ms",
        "+64%",
        "+55% to +72%",
        "0%",
    ]


def test_only_undecided_rows_give_their_reasons():
    assert re.findall(r"Because of (\w+)", shown(examples.every_verdict())) == ["unsure", "idle"]


def test_slo_failures_come_first_with_the_value_that_was_judged():
    text = shown(examples.every_verdict())
    assert cells(text, "fail") == ["fail", "cameras", "p99.5 latency", "slow", "50.004 ms", "50 ms"]
    assert text.index("50.004") < text.index("Judged in idle") < text.index("control (33.3 ms)")


def test_long_names_fold_and_no_figure_is_cut():
    names = [f"{letter * 60}" for letter in "QWXYZJ"]
    text = shown(examples.every_verdict(workload="K" * 50, faults=names))
    assert "\u2026" not in text and max(map(len, text.splitlines())) <= 80
    assert all(words in text for words in ("at least 32x", "30x or more", "inconclusive", "50.004 ms"))


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_users_text_stays_text(encoding):
    text = shown(examples.with_summary(examples.hostile(), headline="caf\u00e9"), 400, encoding)
    assert "\x1b" not in text and "\x00" not in text and "\u202e" not in text
    assert text.count("[bold]x[/nope] :smile:") >= 4 and "\\x1b[31m" in text
    assert ("caf\u00e9" if encoding == "utf-8" else "caf\\xe9") in text


def test_a_breach_on_too_few_samples_reads_as_over_its_limit():
    run = recorded([10] * 96 + [80] * 4, objectives=[slo("api", "latency", 99, 50)])
    assert cells(shown(analyse(run)), "fail")[-2:] == ["> 50 ms", "50 ms"]


def test_a_row_that_did_not_coincide_gives_its_reason_if_requests_failed():
    lossy = examples.attribution("cameras", "lossy", "not_coincided", fault_failed_share=0.002)
    calm = examples.attribution("cameras", "calm", "not_coincided")
    text = shown(examples.with_summary(examples.every_verdict(), attribution=(lossy, calm)))
    assert re.findall(r"Because of (\w+)", text) == ["lossy"]


def test_a_failure_with_a_caveat_gives_its_reason():
    analysis = examples.every_verdict()
    failure = examples.slo(analysis.summary.run.objectives[0], "slow", "fail", 80, qualified=True)
    assert "Judged in slow" in shown(examples.with_summary(analysis, slos=(failure,)))


def test_an_early_end_stands_beside_the_verdict():
    aborted = examples.with_summary(examples.every_verdict(), valid=False, ending=Ending(how="aborted"))
    assert "Verdict: fail; not a valid run; run aborted" in shown(aborted)


def test_a_closed_loop_shows_no_offered_rate_but_its_rate_under_each_condition():
    text = shown(runs.analysed("closed_loop")[1])
    assert cells(text, "shop")[1] == "closed-loop" and "shop (closed-loop)" in text
    assert re.search(r"shop sent \d+/s in control, 0/s in outage", text)


def test_tokens_are_shown_for_answers_that_were_not_streamed():
    text = shown(analyse(recorded([20] * 100, output_tokens=8, input_tokens=40, cached_tokens=10)))
    assert "api: 400 output tokens/s; 1,000 (25%) prompt tokens cached" in text


def test_a_pipeline_shows_the_stage_that_was_hit_and_the_amplification():
    text = shown(runs.analysed("pipeline")[1])
    assert "far-index on rag: It hit retrieval." in text and re.search(r"p50 (2\.9|3\.0)\dx \(", text)
    assert cells(text, "  retrieval")[:4] == ["retrieval", "hit", "failed", "failed"]
    assert max(map(len, text.splitlines())) <= 80


def test_thousands_of_cameras_take_a_few_lines():
    text = shown(runs.analysed("fleet")[1])
    assert re.search(r"[\d,]{5} of 3,000 cameras missed the 100 ms deadline", text)
    assert "more in summary.json" in text and len(text.splitlines()) < 45
