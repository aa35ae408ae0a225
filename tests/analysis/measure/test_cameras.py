from dataclasses import replace

import numpy as np
import pytest

from tailfault.analysis.analyse import analyse
from tests.analysis.simulate import Fault, Stream, Unary, recorded, simulate

GOOD, LATE, LOST = 20, 150, None


def watched(*latencies_by_camera, deadline_s=0.1):
    """Cameras of 5 frames a second, which take turns."""
    cameras = len(latencies_by_camera)
    latencies = [ms for frames in zip(*latencies_by_camera, strict=True) for ms in frames]
    workload = Unary(deadline_s=deadline_s, sources=cameras)
    run = recorded(latencies, workload=workload, rate=5 * cameras, source=np.arange(len(latencies)) % cameras)
    return analyse(run).summary.workloads["api"].cameras


def test_a_spell_runs_from_one_good_frame_of_a_camera_to_its_next():
    worst, other = watched([GOOD] * 7, [GOOD, LOST, GOOD, LATE, LOST, LATE, GOOD]).each
    spell = worst.longest_blind
    assert (worst.source, worst.frames, worst.missed_frames) == (1, 7, 4)
    assert (spell.began_s, spell.length_s, spell.missed_frames, spell.to_the_end) == (0.5, 0.8, 3, False)
    assert (other.source, other.missed_frames, other.longest_blind) == (0, 0, None)


def test_spells_at_the_ends_of_the_run_do_not_join_across_cameras():
    cameras = watched([GOOD, GOOD, GOOD, LOST], [LOST, GOOD, GOOD, GOOD], [LOST] * 4, [GOOD] * 4)
    spells = [camera.longest_blind for camera in cameras.each[:3]]
    assert [(each.source, each.began_s, each.length_s, each.to_the_end) for each in spells] == [
        (2, 0.1, 0.7, True),
        (0, 0.4, 0.4, True),
        (1, 0.05, 0.2, False),
    ]


def test_with_no_deadline_only_a_failure_is_a_miss():
    assert watched([GOOD, LATE, LOST, GOOD], deadline_s=None).each[0].missed_frames == 1


def test_a_spell_goes_to_the_fault_that_struck_its_first_frame_in_flight():
    workload = Unary(path_ms=60, deadline_s=0.2, sources=4)
    faults = {"flap": Fault(stall_s=0.8, stall_from_s=0), "placebo": Fault()}
    result = analyse(simulate({"gates": workload}, faults)).summary.workloads["gates"]
    longest = result.cameras.longest_blind
    assert longest["control"] is None and longest["placebo"] is None
    assert longest["flap"] == result.cameras.each[0].longest_blind and not longest["flap"].in_washout
    assert longest["flap"].length_s == pytest.approx(0.8, abs=0.15)
    assert sum(camera.missed_frames for camera in result.cameras.each) == result.deadline_misses


@pytest.mark.parametrize(
    ("lost_at_s", "under"), [(1, (None, False)), (5, ("control", False)), (9.2, ("flap", True))]
)
def test_a_spell_outside_every_fault_window_says_where_it_began(lost_at_s, under):
    run = simulate(faults={"flap": Fault()}, duration_s=12, timeline=[("flap", 8, 9)])
    lost = run.requests.due_s.between(lost_at_s, lost_at_s + 0.1)
    run = replace(run, request_columns=run.requests.assign(outcome=np.where(lost, "connection_lost", "ok")))
    spell = analyse(run).summary.workloads["api"].cameras.each[0].longest_blind
    assert (spell.condition, spell.in_washout) == under


def test_other_workloads_have_no_cameras():
    assert analyse(simulate({"chat": Stream()}, duration_s=5)).summary.workloads["chat"].cameras is None
