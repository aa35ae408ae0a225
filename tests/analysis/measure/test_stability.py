import numpy as np
import pytest

from tailfault.analysis.analyse import analyse
from tests.analysis.simulate import Fault, recorded, simulate

NOISE = np.random.default_rng(1).lognormal(3, 0.1, 6000)


def stability_of(run):
    (stability,) = analyse(run).summary.stability
    return stability


@pytest.mark.parametrize(
    ("factors", "verdict"),
    [
        (np.ones(6000), "steady"),
        (np.linspace(1, 1.1, 6000), "steady"),
        (np.linspace(1, 2, 6000), "rising"),
        (np.linspace(2, 1, 6000), "falling"),
        (np.tile(np.repeat([1, 1, 5, 1], 300), 5), "erratic"),
    ],
)
def test_the_shape_of_the_tail_over_time_is_named(factors, verdict):
    assert stability_of(recorded(NOISE * factors)).verdict == verdict


def test_a_doubling_reads_as_about_that():
    assert stability_of(recorded(NOISE * np.geomspace(1, 2, 6000))).drift == pytest.approx(1, abs=0.15)


def test_a_spell_of_failures_is_no_steady_tail():
    stability = stability_of(recorded([*NOISE[:3150], *[None] * 20, *NOISE[3150:]]))

    assert (stability.verdict, stability.ms.count(None)) == ("erratic", 1)


def test_too_few_requests_say_nothing():
    stability = stability_of(recorded(NOISE[:1000]))

    assert (stability.verdict, stability.drift) == ("unknown", None)


def test_faults_are_left_out():
    stability = stability_of(simulate(faults={"slow": Fault(add_ms=500)}))

    assert stability.verdict == "steady"
    assert max(stability.ms) < 200
