"""When a run commits to more or to its end, what it saves first, and what it shows. The clock is made up."""

import time
from contextlib import closing
from dataclasses import replace

import pytest
from rich.console import Console

from tailfault.analysis.model.standing import ConditionStanding, Standing
from tailfault.analysis.standing import standing
from tailfault.cli.live import LiveView
from tailfault.errors import EnvironmentFailure
from tailfault.experiments.live.looks import Looks
from tailfault.experiments.live.messages import StoppingRule
from tailfault.experiments.live.progress import ProgressTracker
from tailfault.experiments.live.steering import Steering
from tailfault.loadgen.client.generator import share_of
from tailfault.loadgen.client.orders import Diversion, Job
from tailfault.loadgen.client.worker import ScheduleFeed
from tailfault.loadgen.messages import SetEnd
from tailfault.records import Sample
from tailfault.scenario.loading import scenario_from
from tailfault.scenario.plan import make_plan
from tailfault.scenario.saved_run import OpenedScenario
from tailfault.store.model import Delivery
from tailfault.store.reader import read_manifest
from tailfault.store.writer import RunWriter
from tests.analysis.simulate import Fault
from tests.analysis.until_decided import until_decided
from tests.rigs.command import wait_until
from tests.store.folders import MANIFEST, write_seconds

SLOT = {"window": "0.6s", "washout": "0.4s", "warmup": "1s"}
SLOW = {"slow": {"kind": "delay", "link": "wan"}}


def planned(schedule=(), **more):
    data = {"workloads": {"api": {"kind": "http", "rate": "10/s"}}, "schedule": {**SLOT, **dict(schedule)}}
    return make_plan(scenario_from({**data, **(more or {"faults": SLOW})}, "steered"), 1)


class ScriptedLooks:
    def __init__(self, *answers):
        self.answers = list(answers)

    def poll(self, *_):
        answer = self.answers.pop(0) if self.answers else None
        if isinstance(answer, Exception):
            raise answer
        return answer


def all_are(state, **slow):
    conditions = {"control": ConditionStanding(state=state), "slow": ConditionStanding(state=state, **slow)}
    return Standing(horizon_s=1, conditions=conditions)


@pytest.fixture
def said():
    return []


@pytest.fixture
def steer(tmp_path, said):
    with closing(RunWriter(tmp_path, MANIFEST, "")) as writer:
        yield lambda plan, looks=None, **more: Steering(plan, writer, looks, said.append, **more)


def test_a_block_is_saved_before_it_is_given_and_the_end_comes_just_in_time(steer, tmp_path):
    looks = ScriptedLooks()
    steering = steer(planned(), looks)
    assert steering.end == SetEnd(4, is_final=False) and steering.turn(1.9, 0) is None

    end, added = steering.turn(2.1, 0)
    saved = read_manifest(tmp_path)
    assert end == SetEnd(7, is_final=False) and [each.start_s for each in added] == [4, 5, 6]
    assert (saved.windows[3:], saved.duration_s, saved.workloads["api"].planned) == (added, 7, 70)

    looks.answers.append(all_are("decided"))
    assert steering.turn(5.1, 0) is None and steering.turn(6.6, 0) is None
    assert steering.turn(6.8, 0) == (SetEnd(7, is_final=True), ())


def test_after_a_pause_the_next_block_begins_in_the_future(steer):
    _, added = steer(planned()).turn(9.8, 0)
    assert added[0].start_s == 11


def test_it_asks_earlier_where_a_fault_may_cut_off_its_orders(steer):
    assert steer(planned(), outage_s=1).turn(1.1, 0).added[0].start_s == 4


def test_windows_that_began_before_the_service_had_recovered_are_saved_as_such(steer, tmp_path):
    steering = steer(planned(), ScriptedLooks(None, all_are("open", recovery_s=1.0)))
    steering.turn(2.1, 0)
    steering.turn(2.2, 0)
    assert "slow" in [each.unrecovered_from for each in read_manifest(tmp_path).windows]


def test_a_fixed_run_plays_void_blocks_again_and_says_why(steer, said):
    steering = steer(planned({"blocks": 3}))
    window = next(each for each in steering.plan.schedule.windows if each.block == 2 and each.faults)
    unconfirmed = {"confirmed": False, "problem": "it is gone", "began_s": 0, "ended_s": 0, "packets": {}}
    steering.void.add_samples([Sample(2.5, "generator", "lag_ms", 400)])
    steering.void.add_delivery(Delivery(window=window.index, fault="slow", **unconfirmed))

    ends = [steering.turn(now_s, 0).end for now_s in (8.5, 11.5, 15.8)]

    assert ends == [SetEnd(13, False), SetEnd(16, False), SetEnd(16, True)]
    assert said == [
        "Block 1 is played again, because tailfault itself stalled for 400 ms (generator).",
        "Block 3 is played again, because slow was not confirmed (it is gone).",
    ]


def test_only_a_run_that_needs_its_looks_breaks_without_them(steer, said):
    death = EnvironmentFailure("it died")
    assert steer(planned({"blocks": 3}), ScriptedLooks(death)).turn(1, 0) is None and "it died" in said[0]
    with pytest.raises(EnvironmentFailure):
        steer(planned(), ScriptedLooks(death)).turn(1, 0)


@pytest.mark.parametrize("washout", ["0s", "0.4s"])
def test_every_request_goes_where_the_final_schedule_says_however_late_its_blocks_came(steer, washout):
    steering = steer(planned({"washout": washout}, builds={"a": {}, "b": {}, "c": {}}))
    traffic, changes = steering.plan.traffic["api"], []
    feed = ScheduleFeed([share_of(traffic, 0, 1)])
    for late_s in (-1, 0.1, -1, 3, -1, -1):
        steering.turn(steering.end.at_s + late_s, 0)
        diversions = tuple(Diversion(each.spans_s) for each in steering.plan.variants)
        feed.jobs, feed.end = [Job(traffic, diversions=diversions)], steering.end
        changes += feed.owed_at(steering.end.at_s).shares[0].changes

    for number, due_s in enumerate(traffic.due_s[traffic.due_s < steering.end.at_s]):
        told = [0, *(to for first, to in changes if first <= number)][-1]
        due = [n for n, each in enumerate(diversions, 1) if any(a <= due_s < b for a, b in each.spans_s)]
        assert [told] == (due or [0])


def test_a_run_that_grew_is_repeated_without_a_note_unless_its_scenario_was_edited(steer, tmp_path):
    plan = planned()
    steer(plan).turn(9.8, 0)
    saved = read_manifest(tmp_path).model_copy(update={"max_duration_s": plan.schedule.settings.max_duration})
    opened = OpenedScenario(plan.scenario, saved)

    assert not opened.notes_on(plan)
    assert "windows differ" in opened.notes_on(planned({"window": "0.7s", "washout": "0.3s"}))[0]


def test_a_look_follows_the_callers_rule_and_one_that_fails_says_why(tmp_path, monkeypatch):
    (tmp_path / "own_rule.py").write_text(
        "from tailfault.analysis.model.standing import Standing\n"
        "def standing(run, argument):\n"
        "    assert run.settled_s < 3, 'too long'\n"
        "    return Standing(horizon_s=len(run.requests) * int(argument), conditions={})\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    windows = [each.model_copy(update={"block": None}) for each in MANIFEST.windows]
    with (
        closing(write_seconds(tmp_path / "run", seconds=2)) as writer,
        closing(Looks(writer.folder, StoppingRule("own_rule", "10"))) as looks,
    ):
        assert wait_until(lambda: looks.poll(time.monotonic(), 2, windows), 100, "a look").horizon_s == 40
        writer.settle(3)
        with pytest.raises(EnvironmentFailure, match=r"the live analysis .* AssertionError: too long"):
            wait_until(lambda: looks.poll(time.monotonic(), 3, windows), 100, "its end")


def shown(progress, plan, on_a_terminal):
    screen = Console(record=True, force_terminal=on_a_terminal, force_interactive=on_a_terminal, width=120)
    with LiveView(screen, yes=True) as view:
        view.begin(plan)
        screen.export_text()
        view.show(progress)
        view.show(progress)
        return " ".join(screen.export_text().split())


def test_the_table_shows_effects_and_only_a_run_until_decided_shows_verdicts(steer):
    plan = planned()
    scheduler = steer(plan).scheduler
    tracker = ProgressTracker(plan, scheduler)
    assert "at most 14:58 left, block 1, " in shown(tracker.progress(2), plan, False)

    scheduler.hear(standing(until_decided(faults={"slow": Fault(add_ms=500)}).run))
    progress = tracker.progress(2)

    table, lines = shown(progress, plan, True), shown(progress, plan, False)
    assert "about 0:" in table and "slow api latency" in table and "x) blamed" in table
    assert lines.count("Decided: slow, blamed. api latency: ") == 1
    fixed = shown(replace(progress, decides=False), plan, True)
    assert "slow api latency" in fixed and "blamed" not in fixed
