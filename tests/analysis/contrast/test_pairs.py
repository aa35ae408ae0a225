from dataclasses import replace

import pytest

from tailfault.analysis.analyse import analyse
from tailfault.store.model import FaultInfo
from tests.analysis.simulate import Fault, Unary, simulate

QUICK = {"api": Unary(service_ms=1, path_ms=20)}


def pair_of(one, other, both, *, blocks=35, seed=1):
    run = simulate(QUICK, {"a": one, "b": other, "a+b": both}, blocks=blocks, seed=seed, window_s=0.75)
    info = FaultInfo(kind="pair", link="wan", description="a and b together", parts=("a", "b"))
    manifest = run.manifest.model_copy(update={"faults": run.manifest.faults | {"a+b": info}})
    (pair,) = analyse(replace(run, manifest=manifest)).summary.pairs
    return pair


def test_faults_that_add_up_show_no_interaction_and_share_by_their_sizes():
    pair = pair_of(Fault(add_ms=30), Fault(add_ms=10), Fault(add_ms=40))

    assert pair.verdict == "not_shown"
    assert pair.interaction_interval[0] < 0 < pair.interaction_interval[1]
    assert pair.shares == pytest.approx((0.75, 0.25), abs=0.03)


def test_faults_that_are_harmless_alone_compound_and_share_evenly():
    pair = pair_of(Fault(), Fault(), Fault(add_ms=100))

    assert (pair.verdict, pair.interaction_ms) == ("compound", pytest.approx(100, abs=3))
    assert pair.shares == pytest.approx((0.5, 0.5), abs=0.02)
    assert "more than the sum of their parts" in pair.reason


def test_a_fault_that_hides_the_other_overlaps():
    pair = pair_of(Fault(add_ms=100), Fault(add_ms=40), Fault(add_ms=100))

    assert (pair.verdict, pair.interaction_ms) == ("overlap", pytest.approx(-40, abs=3))


@pytest.mark.parametrize("seed", range(5))
def test_harmless_faults_get_no_shares(seed):
    pair = pair_of(Fault(), Fault(), Fault(), seed=seed)

    assert (pair.verdict, pair.shares) == ("not_shown", None)


@pytest.mark.parametrize(
    ("both", "blocks", "why"),
    [
        (Fault(failing=0.2), 12, "ended in failures"),
        (Fault(add_ms=50), 5, "at least 8 sound blocks"),
        (Fault(add_ms=50, only=()), 12, "Not exercised"),
    ],
)
def test_what_cannot_be_added_up_is_untested(both, blocks, why):
    pair = pair_of(Fault(add_ms=10), Fault(add_ms=10), both, blocks=blocks)

    assert (pair.verdict, pair.interaction_ms, pair.shares) == ("untested", None, None)
    assert why in pair.reason
