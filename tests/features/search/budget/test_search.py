"""Whole searches whose rounds are simulated, on a clock of their own."""

import itertools
import json
import re
from collections import Counter
from dataclasses import replace

import pytest

from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.features.search.budget.question import Options, ask
from tailfault.features.search.budget.report import write_budget
from tailfault.features.search.budget.rounds import Timings, lay_out, scenario_of
from tailfault.features.search.budget.search import find_budget
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan
from tailfault.store.model import Ending
from tests.analysis.simulate import Fault, Unary
from tests.features.search.budget.simulated import delayed, searched, served

API = {"kind": "http", "rate": "100/s", "timeout": "1s"}
QUICK = Unary(rate=100, service_ms=0.05, path_ms=1)


@pytest.fixture
def question(tmp_path):
    def asked(limits=None, sections=None, **options):
        limits = limits or {"api": "41ms"}
        slos = [{"workload": name, "latency": limit} for name, limit in limits.items()]
        scenario = {"workloads": dict.fromkeys(limits, API), "slos": slos, **(sections or {})}
        (tmp_path / "s.yaml").write_text(json.dumps(scenario))
        return ask(load_scenario(tmp_path / "s.yaml"), Options(**options))

    return asked


def budget_of(question, folder, service=lambda load: QUICK, spoil=lambda run, number: run, tell=print):
    numbers = itertools.count(1)

    def serve(scenario, seed, rule):
        return spoil(served(service)(scenario, seed, rule), next(numbers))

    return searched(question, folder, serve, tell=tell)


def test_each_workload_gets_its_bracket_and_a_distance_is_tested_directly(question, tmp_path):
    asked = question({"api": "41ms", "<b>|tight": "21ms"}, distance="3000km", time="8min")

    budget = budget_of(asked, tmp_path)
    write_budget(tmp_path, budget)

    for name, cliff_s in ("api", 0.0398), ("<b>|tight", 0.0198):
        edges = budget.workloads[name]
        assert edges.holds_at < cliff_s * 1.01 and edges.breaks_at > cliff_s * 0.99 and edges.width <= 0.1
    assert budget.overall == budget.workloads["<b>|tight"]
    assert budget.candidate.level == pytest.approx(0.0294)
    assert (budget.candidate.workloads, budget.verdict) == ({"api": "holds", "<b>|tight": "breaks"}, "fail")
    assert "km of fibre" in budget.overall.sentence
    assert json.loads((tmp_path / "budget.json").read_text())["overall"]["outcome"] == "bracketed"
    assert r"\<b\>\|tight" in (tmp_path / "budget.md").read_text()
    assert "<b>|tight" not in (tmp_path / "budget.html").read_text()


@pytest.mark.parametrize(
    ("limit", "options", "outcome", "verdict"),
    [
        ("0.5ms", {}, "fails_unaided", "fail"),
        ("41ms", {"start": "5ms", "to": "20ms"}, "holds_throughout", "pass"),
        ("41ms", {"start": "60ms"}, "breaks_throughout", "inconclusive"),
    ],
)
def test_a_range_without_a_cliff_says_which_side_it_is_on(
    question, tmp_path, limit, options, outcome, verdict
):
    budget = budget_of(question({"api": limit}, **options), tmp_path)

    assert (budget.overall.outcome, budget.verdict, budget.ending) == (outcome, verdict, "settled")


@pytest.mark.parametrize("time_s", [25, 45])
def test_when_time_runs_out_the_bracket_reached_is_reported(question, tmp_path, time_s):
    said = []

    budget = budget_of(question(time=f"{time_s}s", precision="1%"), tmp_path, tell=said.append)

    assert (budget.ending, budget.verdict) == ("out_of_time", "inconclusive")
    assert budget.seconds <= time_s and any(each.levels for each in budget.rounds)
    assert said[0].startswith("It should take") and "use --time" in said[0]
    shown, seen = budget.overall, budget.overall.unconfirmed
    assert (shown.holds_at or seen.holds_at) < 0.04
    assert ("Unconfirmed: it seems" in shown.sentence) == bool(seen)


def test_it_takes_about_as_long_as_it_says(question, tmp_path):
    said = []

    budget = searched(
        question(vary="loss"),
        tmp_path,
        served(lambda _: QUICK, lambda fault: Fault(add_ms=2000 * fault.loss)),
        tell=said.append,
    )

    soonest, latest = map(int, re.match(r"It should take (\d+) min to (\d+) min", said[0]).groups())
    assert "needs 357 requests" in said[0] and "--time" not in said[0]
    assert 30 * soonest < budget.seconds < 120 * latest


def test_a_generator_that_gives_out_is_our_limit_and_no_cliff(question, tmp_path):
    def lagging(run, _):
        late_ms = 300.0 * (run.manifest.workloads["api"].offered_rps > 300)
        records = run.requests.assign(lag_ms=late_ms, latency_ms=run.requests.latency_ms + late_ms)
        return replace(run, request_columns=records)

    budget = budget_of(question(vary="load"), tmp_path, lambda load: replace(QUICK, rate=100 * load), lagging)

    assert (budget.overall.breaks_at, budget.verdict) == (None, "inconclusive")
    assert 2 < budget.overall.holds_at <= 3
    assert any("our own generator" in note for note in budget.notes)


def test_the_load_is_bracketed_below_the_service_s_capacity(question, tmp_path):
    def service(load):
        return Unary(rate=100 * load, service_ms=2, path_ms=1, timeout_s=5)

    budget = budget_of(
        question({"api": "100ms"}, vary="load", precision="30%", time="6min"), tmp_path, service
    )

    assert 3 < budget.overall.holds_at < 5 and budget.overall.breaks_at < 6.5


@pytest.mark.parametrize("simulated", [True, False])
def test_after_abort_if_no_level_as_harsh_is_played_and_a_real_service_is_left(question, tmp_path, simulated):
    def tripping(run, number):
        return replace(run, ending=Ending(how="aborted", reason="it hurt")) if number == 2 else run

    budget = budget_of(question(), tmp_path, lambda _: replace(QUICK, simulated=simulated), tripping)

    later = [level for each in budget.rounds[2:] for level in each.levels]
    assert budget.ending == ("settled" if simulated else "aborted")
    assert bool(later) == simulated and all(level < max(budget.rounds[1].levels) for level in later)


@pytest.mark.parametrize(
    ("error", "ending"), [(KeyboardInterrupt(), "interrupted"), (EnvironmentFailure("gone"), "broken")]
)
def test_a_search_that_is_cut_short_keeps_its_rounds(question, tmp_path, error, ending):
    def failing(run, number):
        if number == 3:
            raise error
        return run

    budget = budget_of(question(), tmp_path, spoil=failing)

    assert (budget.ending, budget.verdict, len(budget.rounds)) == (ending, "inconclusive", 2)
    assert (budget.overall.holds_at, budget.overall.breaks_at) == (None, None)
    assert budget.overall.unconfirmed.holds_at < 0.04 < budget.overall.unconfirmed.breaks_at


@pytest.mark.parametrize("vary", ["delay", "jitter", "loss", "bandwidth", "outage", "flood", "load"])
def test_both_ends_of_every_usual_range_can_be_planned(question, vary):
    asked = question(vary=vary)

    for rung in 0, asked.ladder.top:
        layout = lay_out(asked, [rung], Timings.planned(asked))
        schedule = make_plan(scenario_of(asked, layout, 200), 1).schedule
        assert schedule.duration_s == pytest.approx(layout.length_s(1))
        assert schedule.until_decided and schedule.grid.duration_s <= 200


def test_a_load_that_depends_on_the_length_of_the_run_gets_rounds_of_a_fixed_length(question):
    asked = question(
        sections={"workloads": {"api": {"kind": "http", "ramp": {"from": "10/s", "to": "100/s"}}}}
    )
    layout = lay_out(asked, [0], Timings.planned(asked))

    assert make_plan(scenario_of(asked, layout, 200), 1).schedule.settings.blocks == 3


@pytest.mark.parametrize(("direction", "one_way_s"), [("reverse", 0.8), ("both", 0.4)])
def test_a_level_is_of_the_round_trip_and_the_fault_keeps_its_scope(question, direction, one_way_s):
    own = {"kind": "delay", "link": "wan", "direction": direction, "scope": {"workload": "api"}}
    asked = question(sections={"faults": {"far": own}}, fault="far", to="800ms")

    scenario = scenario_of(asked, lay_out(asked, [asked.ladder.top], Timings.planned(asked)), 200)

    (fault,) = scenario.faults.values()
    assert (fault.delay, fault.direction, fault.scope[0].workload) == (one_way_s, direction, "api")
    assert min(scenario.outline.schedule.washout, scenario.outline.schedule.window) >= 1.2


def rounds_of(question, folder, effect=delayed):
    runs, serve = [], served(lambda _: QUICK, effect)

    def kept(scenario, seed, rule):
        runs.append(serve(scenario, seed, rule))
        return runs[-1]

    return searched(question, folder, kept), runs[1:]


def test_levels_far_from_the_cliff_leave_a_round_after_two_blocks(question, tmp_path):
    _, runs = rounds_of(question(vary="loss"), tmp_path, lambda fault: Fault(add_ms=2000 * fault.loss))

    windows = Counter(window.condition for window in runs[0].manifest.windows)
    by_level = sorted(runs[0].manifest.faults, key=lambda name: runs[0].manifest.faults[name].injected_ms)
    assert [windows[name] for name in by_level] == [2, 2, 3, 3, 2]


def test_void_blocks_are_played_again(question, tmp_path):
    budget, runs = rounds_of(question(), tmp_path, lambda fault: replace(delayed(fault), unconfirmed=(0, 1)))

    assert budget.overall.outcome == "bracketed"
    assert all(run.manifest.windows[-1].block >= 4 for run in runs)


def test_a_level_whose_harm_lingers_gets_a_rest_and_breaks_no_other(question, tmp_path):
    def lingering(fault):
        return replace(delayed(fault), lingers_s=2 * (fault.injected_ms() > 40))

    budget, runs = rounds_of(question(), tmp_path, lingering)

    assert budget.overall.holds_at < 0.04 < budget.overall.breaks_at * 1.01 and budget.overall.width <= 0.1
    assert max(w.washout_end_s - w.end_s for run in runs for w in run.manifest.windows) > 2


def test_real_hosts_are_asked_once_about_the_most_before_anything_starts(question, tmp_path):
    lab = {
        "kind": "hosts",
        "nodes": {"gw": {"netns": "none"}},
        "links": {"up": {"node": "gw", "interface": "x"}},
    }

    class Refusing:
        def confirm(self, text):
            raise BadInput(text)

    with pytest.raises(BadInput, match=r"at most 100 requests/s .* at most 30ms of delay, each way, on up"):
        find_budget(question(sections={"lab": lab}, to="60ms"), 1, tmp_path / "out", Refusing(), print)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": "dealy"}, 'did you mean "delay"'),
        ({"link": "wna"}, "there is no link"),
        ({"fault": "slow"}, "has no fault"),
        ({"vary": "load", "link": "wan"}, "runs with no fault"),
        ({"to": "20"}, "--to: .* needs a unit"),
        ({"start": "0"}, "more than zero"),
        ({"start": "5s"}, "is empty"),
        ({"precision": "0.01%"}, "outside 1% to 100%"),
        ({"vary": "loss", "distance": "10km"}, "use --candidate"),
        ({"to": "10ms", "distance": "3000km"}, "outside the range"),
        ({"sections": {"slos": []}}, "there is none"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(question, options, message):
    with pytest.raises(BadInput, match=message):
        question(**options)
