"""Whole searches whose rounds are simulated, on a clock of their own."""

import json
from dataclasses import replace

import pytest

from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.features.search.budget.question import Options, ask
from tailfault.features.search.budget.report import write_budget
from tailfault.features.search.budget.rounds import Timings, lay_out
from tailfault.features.search.budget.search import BudgetSearch, find_budget
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan
from tailfault.store.model import Ending
from tests.analysis.simulate import Fault, Unary, simulate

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


def budget_of(question, folder, service=lambda load: QUICK, spoil=lambda run, number: run):
    now_s, played = [0.0], []

    def play(scenario, seed, _):
        given, load = scenario.outline.schedule, scenario.outline.load
        faults = {name: Fault(add_ms=fault.injected_ms()) for name, fault in scenario.faults.items()}
        lengths = {"blocks": given.blocks, "window_s": given.window, "washout_s": given.washout}
        workloads = dict.fromkeys(scenario.workloads, service(load))
        run = simulate(
            workloads,
            faults,
            seed=seed,
            warmup_s=given.warmup,
            **(lengths if faults else {"duration_s": given.duration}),
        )
        now_s[0] += run.manifest.duration_s + 6
        played.append(scenario)
        return spoil(run, len(played))

    return BudgetSearch(question, 1, folder, play, print, lambda: now_s[0]).to_the_end()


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


def test_when_time_runs_out_the_bracket_reached_is_reported(question, tmp_path):
    budget = budget_of(question(time="105s"), tmp_path)

    assert (budget.ending, budget.verdict) == ("out_of_time", "inconclusive")
    assert budget.seconds <= 105
    assert budget.overall.holds_at < 0.04 < budget.overall.breaks_at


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
    assert any("unconfirmed" in note for note in budget.notes)


@pytest.mark.parametrize("vary", ["delay", "jitter", "loss", "bandwidth", "outage", "flood", "load"])
def test_both_ends_of_every_usual_range_can_be_planned(question, vary):
    asked = question(vary=vary)

    for rung in 0, asked.ladder.top:
        layout = lay_out(asked, [rung], Timings.planned(asked))
        assert make_plan(layout.scenario, 1).schedule.grid.duration_s == pytest.approx(layout.duration_s)


@pytest.mark.parametrize(("direction", "one_way_s"), [("reverse", 0.8), ("both", 0.4)])
def test_a_level_is_of_the_round_trip_and_the_fault_keeps_its_scope(question, direction, one_way_s):
    own = {"kind": "delay", "link": "wan", "direction": direction, "scope": {"workload": "api"}}
    asked = question(sections={"faults": {"far": own}}, fault="far", to="800ms")

    scenario = lay_out(asked, [asked.ladder.top], Timings.planned(asked)).scenario

    (fault,) = scenario.faults.values()
    assert (fault.delay, fault.direction, fault.scope[0].workload) == (one_way_s, direction, "api")
    assert min(scenario.outline.schedule.washout, scenario.outline.schedule.window) >= 1.6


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
