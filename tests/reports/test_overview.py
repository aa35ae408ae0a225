"""The screen with which a run ends."""

import io
import re
from dataclasses import replace

import pytest
from rich.console import Console

from tailfault.analysis.analyse import analyse
from tailfault.reports.overview import print_overview
from tailfault.store.model import Ending
from tests.analysis.simulate import Fault, Unary, simulate, slo
from tests.analysis.test_replay import incident, run_of
from tests.reports import examples, runs


def shown(analysis, width=100, encoding="utf-8"):
    output = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    print_overview(Console(file=output, width=width, force_terminal=False), analysis.summary)
    output.seek(0)
    return output.read()


def said(analysis):
    return " ".join(shown(analysis).split())


@pytest.mark.parametrize("shape", runs.SHAPES)
def test_every_shape_of_run_takes_one_screen_and_hides_no_warning(shape):
    analysis = runs.analysed(shape)[1]
    assert len(shown(analysis).splitlines()) <= 33
    assert max(map(len, shown(analysis, 80).splitlines())) <= 80
    assert [each for each in analysis.summary.warnings if each not in said(analysis)] == []


def test_each_fault_has_its_worst_row_and_its_cause():
    text = said(examples.explained())
    assert text.startswith("hole breaks cameras. Verdict: fail")
    for words in (
        "hole blamed: queueing at router-a cameras:",
        "typical p99 latency from 31.3 ms to > timeout; 10% failed",
        "slow blamed: cause unexplained cameras: typical p99 latency from 31.3 ms to 51.4 ms (+64%)",
        "unsure inconclusive: Because of unsure.",
        "idle invalid on cameras: Because of idle. calm cleared",
        "both compound: typical p99 latency of cameras is 200 ms, against 50 ms and 60 ms alone",
        "A warning on port. - A note on port.",
    ):
        assert words in text


def test_a_fault_is_cleared_only_as_far_as_on_every_workload():
    far, near = (
        examples.attribution(workload, "calm", "cleared", cleared_to=reach)
        for workload, reach in (("cameras", 99), ("chat", 95))
    )
    analysis = examples.with_summary(examples.every_verdict(), attribution=(far, near))
    assert "calm cleared to p95 chat:" in said(analysis)


def test_a_fault_that_is_small_only_in_milliseconds_says_so():
    run = simulate({"api": Unary(service_ms=0.1, path_ms=0.3)}, {"tiny": Fault(add_ms=0.4, share=0.05)})
    assert "tiny cleared to p99: a change of at most 2 ms, too little to matter" in said(analyse(run))


def test_an_undecided_fault_says_why_in_a_few_words():
    text = said(runs.analysed("interrupted")[1])
    assert "bufferbloat inconclusive: too few sound blocks to test it cameras:" in text
    assert ": undecided because the run did not complete" in text


def test_slos_are_grouped_by_limit_with_the_values_that_broke_it():
    text = said(runs.analysed("switchback")[1])
    assert re.search(
        r"fail cameras p99 latency <= 100 ms during mtu-black-hole \(> timeout\), link-flap", text
    )
    assert text.count("cameras p99 latency <=") == 1


def test_fifty_faults_take_one_screen_and_the_rest_are_counted():
    faults = {f"f{n}": Fault(add_ms=200 + 5 * n, only=("nobody",) if n % 2 else None) for n in range(50)}
    limits = [slo("api", "latency", 50, 100, ())]
    analysis = analyse(simulate({"api": Unary(rate=50)}, faults, window_s=1, objectives=limits))
    text = said(analysis)
    assert len(shown(analysis).splitlines()) <= 33
    assert "and 44 more: 19 blamed, 25 invalid" in text and "and 22 more" in text
    assert "met f3. The same goes for f5, f7, f9 and 20 more." in text


def test_what_was_left_behind_stands_beside_the_verdict_and_is_named():
    run = runs.analysed("steady")[0]
    left = Ending(how="completed", leftovers=("eth1 has txqueuelen 77",))
    text = said(analyse(replace(run, ending=left)))
    assert (
        "Verdict: pass; clean-up is incomplete, so run tailfault recover" in text and "txqueuelen 77" in text
    )


def test_a_run_with_no_faults_shows_its_percentiles():
    assert re.search(r"p50 p95 p99 p99.9 \S+ api latency [\d.]+ ms", said(runs.analysed("steady")[1]))
    assert "p99.9" not in said(runs.analysed("switchback")[1])


def test_a_pipelines_stages_and_a_replay_have_a_line_each():
    assert "far-index rag: It hit retrieval." in said(runs.analysed("pipeline")[1])
    assert "The replay of api is close to then.csv" in said(analyse(run_of(incident(), incident())))


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_users_text_stays_text(encoding):
    text = shown(examples.hostile(), 400, encoding)
    assert "\x1b" not in text and "\x00" not in text and "\u202e" not in text
    assert "[bold]x[/nope] :smile:" in text and "\\x1b[31m" in text
