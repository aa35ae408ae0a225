"""Planted episodes are found, noise gives none, and what several files saw becomes one list."""

from dataclasses import replace

import numpy as np
import pytest

from tailfault.analysis.stats.arrays import Span
from tailfault.features.incident.change_points import is_sawtooth
from tailfault.features.incident.episode import PathEpisode, ReplayRows
from tailfault.features.incident.evidence import MeasuredSeries, PathEvent
from tailfault.features.incident.merging import merge
from tailfault.features.incident.reconstruction import RunClock
from tailfault.features.incident.segmentation import from_event, segment

SEEDS = range(20)
AT_S = np.arange(0, 120, 0.1)
NOISES = {
    "still": lambda random, count: np.full(count, 20.0),
    "normal": lambda random, count: 20 + random.normal(0, 1, count),
    "skewed": lambda random, count: 20 + random.exponential(1.5, count),
    "spiky": lambda random, count: 20 + random.normal(0, 0.3, count) + 80 * (random.random(count) < 0.03),
}


def during(start_s, end_s):
    return (start_s <= AT_S) & (end_s > AT_S)


def found(values, quantity="rtt_ms"):
    return sorted(segment(MeasuredSeries(quantity, AT_S, values)).episodes, key=lambda each: each.span)


@pytest.mark.parametrize("noise", [*NOISES, "wild"])
@pytest.mark.parametrize(("count", "step_s"), [(8, 1), (60, 1), (240, 15), (3000, 0.1)])
def test_noise_and_scattered_loss_give_no_episode(noise, count, step_s):
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        values = NOISES.get(noise, lambda random, count: random.lognormal(3, 0.8, count))(random, count)
        values[random.random(count) < 0.005] = np.inf

        assert segment(MeasuredSeries("rtt_ms", np.arange(count) * float(step_s), values)).episodes == (), (
            seed
        )


@pytest.mark.parametrize("noise", NOISES)
def test_a_planted_outage_and_step_are_found(noise):
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        cut_s, step_s, down_s, up_s, size = random.uniform([5, 40, 0.8, 4, 12], [30, 70, 5, 45, 60])
        values = NOISES[noise](random, len(AT_S)) + size * during(step_s, step_s + up_s)
        values[during(cut_s, cut_s + down_s)] = np.inf

        outage, step = found(values)

        assert (outage.kind, step.kind) == ("outage", "delay"), seed
        assert outage.span == pytest.approx((cut_s, cut_s + down_s), abs=0.06)
        assert step.span == pytest.approx((step_s, step_s + up_s), abs=0.3)
        assert step.size == pytest.approx(size, rel=0.1)


def test_a_ramp_is_found_from_its_foot():
    for seed in SEEDS:
        values = NOISES["normal"](np.random.default_rng(seed), len(AT_S)) + (AT_S - 30) * during(30, 80)

        (ramp,) = found(values)

        assert ramp.kind == "ramp"
        assert ramp.span == pytest.approx((30, 80), abs=1.5)
        assert ramp.rows.columns["delay_ms"][[0, 25, -1]] == pytest.approx([0.5, 25.5, 49.5], abs=1.5)


def test_heavy_random_loss_is_a_burst_and_no_outage():
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        values = np.where(during(40, 80) & (random.random(len(AT_S)) < 0.3), np.inf, 20.0)

        (burst,) = found(values)

        assert burst.kind == "loss"
        assert burst.span == pytest.approx((40, 80), abs=2)
        assert burst.size == pytest.approx(0.3, abs=0.07)


@pytest.mark.parametrize(("down_s", "every_s"), [(5, 20), (5, 10), (3, 15)])
def test_a_link_that_flaps_under_slow_pings_has_outages_and_no_loss(down_s, every_s):
    at_s = np.arange(600.0)
    is_down = (at_s >= 120) & (at_s < 240) & (at_s % every_s < down_s)

    episodes = segment(MeasuredSeries("rtt_ms", at_s, np.where(is_down, np.inf, 20))).episodes

    assert [(each.kind, each.length_s) for each in episodes] == [("outage", down_s)] * (120 // every_s)


@pytest.mark.parametrize("step_s", [0.02, 0.2, 1])
@pytest.mark.parametrize("kept", [(0, 9), (1, 9), (0, 1.5)], ids=["all", "the last", "the first"])
def test_probes_that_were_held_and_came_back_together_are_one_outage(step_s, kept):
    at_s = np.arange(0, 60, step_s).round(2)
    since_s = at_s - 20
    late_ms = np.where((kept[0] <= since_s) & (since_s < kept[1]), 20 + 1e3 * (23 - at_s), np.inf)
    values = np.where((since_s >= 0) & (since_s < 3), late_ms, 20)

    (outage,) = segment(MeasuredSeries("rtt_ms", at_s, values)).episodes

    assert (outage.kind, outage.span) == ("outage", pytest.approx((20, 23), abs=0.51 * step_s))


def test_a_queue_that_drains_and_a_batch_of_answers_are_no_outage():
    draining = 20 + np.interp(AT_S, [20, 40, 42], [0, 2000, 0])
    batched = MeasuredSeries("rtt_ms", AT_S, 20 + 1e3 * (1 - AT_S.round(1) % 1))

    assert "outage" not in [each.kind for each in found(draining)]
    assert "outage" not in [each.kind for each in segment(batched, of_requests=True).episodes]


@pytest.mark.parametrize("noise", NOISES)
def test_only_a_sawtooth_is_one(noise):
    at_s = AT_S[:100]
    for seed in SEEDS:
        jitter = NOISES[noise](np.random.default_rng(seed), len(at_s)) - 20
        others = [140 + 10 * jitter, 15 * at_s + jitter, np.minimum(50 * at_s, 140) + jitter]

        assert is_sawtooth(110 + 20 * (at_s % 2) + jitter / 2, 2), seed
        assert not any(is_sawtooth(each, 2) for each in others), seed


def test_close_episodes_stay_apart():
    values = 20 + 15.0 * during(10, 20) + 15 * during(22, 30) + 30 * during(50, 70) + 30 * during(60, 70)
    values[during(90, 91) | during(92, 93) | during(94, 95)] = np.inf

    assert [(each.kind, round(each.start_s), each.size) for each in found(values)] == [
        ("delay", 10, 15),
        ("delay", 22, 15),
        ("delay", 50, 30),
        ("delay", 60, 60),
        ("outage", 90, 0),
        ("outage", 92, 0),
        ("outage", 94, 0),
    ]


def test_a_sawtooth_has_no_simple_shape_and_keeps_its_values():
    extra = (10 + 30 * (AT_S % 4)) * during(20, 100)

    (episode,) = found(20 + extra)

    assert episode.kind == "recorded"
    assert episode.rows.columns["delay_ms"] == pytest.approx(extra[during(20, 100)])


def test_shares_of_loss_and_rates_have_episodes_too():
    shares = 0.1 * during(10, 20) + 1.0 * during(30, 32) + (AT_S - 50) / 200 * during(50, 90)
    rates = np.where(during(30, 50), 5e6, 80e6) * np.random.default_rng(0).normal(1, 0.03, len(AT_S))

    burst, outage, rising = found(shares, "loss")
    (dip,) = found(rates, "bits_per_s")

    assert [each.kind for each in (burst, outage, rising, dip)] == ["loss", "outage", "rising-loss", "rate"]
    assert (burst.size, rising.size, rising.start_s, dip.size) == pytest.approx((0.1, 0.2, 50, 5e6), rel=0.02)


def pinged(kind, start_s, end_s, size=0.0):
    return PathEpisode(kind, start_s, end_s, size, 0, 0.05, 0.05, ("ping",), (0, 0))


def captured(*event, **more):
    return replace(from_event(PathEvent(*event, **more), True), files=("pcap",), series=(1, -1))


def test_pings_time_an_outage_and_the_resending_after_it_is_no_loss():
    seen = [
        captured("outage", 10.1, 15, end_known_s=3),
        captured("retransmissions", 10.2, 15.5, share=0.4),
        captured("retransmissions", 40, 45, share=0.05),
        captured("black_hole", 60, 64, end_known_s=0.4, mtu=1100, mtu_below=1500),
        pinged("outage", 10, 12.5),
    ]

    (outage, loss, hole), _ = merge(seen, {"ping": Span(0, 100)})

    assert (outage.span, outage.files) == ((10, 12.5), ("ping", "pcap"))
    assert (loss.kind, loss.span, loss.size) == ("loss", (40, 45), 0.05)
    assert (hole.kind, hole.end_s, hole.size) == ("black-hole", 63.8, 1390)


def test_slow_answers_in_traffic_count_only_where_no_probe_says_otherwise():
    slow = replace(pinged("delay", 10, 20, 40), indirect=True)

    assert merge([slow], {"ping": Span(0, 30)}) == ([], [slow])
    assert merge([slow], {"ping": Span(25, 30)}) == ([slow], [])


def test_quiet_spells_are_cut_from_times_and_rows_alike():
    clock = RunClock((Span(1000, 2000),)).without_quiet([Span(1100, 1102), Span(1500, 1510)])
    rows = ReplayRows(np.arange(1000.0, 2000), {"loss": np.arange(1000.0)})

    played = clock.played(PathEpisode("recorded", 1000, 2000, rows=rows))

    assert clock.in_run([1100, 1500]).tolist() == [5, 17]
    assert played.span == (0, 32)
    assert played.rows.at_s.tolist() == list(range(32))
    assert played.rows.columns["loss"].tolist() == [*range(95, 107), *range(495, 515)]
