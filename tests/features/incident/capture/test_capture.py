import contextlib
import gzip
import random
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tailfault.errors import BadInput
from tailfault.features.incident.capture import paths, reader
from tailfault.features.incident.capture.reader import read_capture
from tailfault.inputs.pcap import is_capture
from tests.draws import draws
from tests.importers.conversations import EPOCH_S, SYN, Network, capture, echo, segment
from tests.rigs.packets import icmp_error, pcap, pcapng


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("capture") / "some.pcap"

    def read(content, progress=lambda share: None):
        path.write_bytes(content if isinstance(content, bytes) else capture(content))
        return read_capture(path, progress)

    return read


def incident(**how):
    """Down from 2 to 3.5 s, 15 ms longer from 7 to 9 s, and an MTU of 1280 from 11 to 14 s."""
    return Network(
        lambda at_s, size: not (2 <= at_s < 3.5 or (11 <= at_s < 14 and size > 1280)),
        lambda at_s: 0.025 if 7 <= at_s < 9 else 0.01,
        **how,
    ).load(16)


def span(event):
    return event.start_s - EPOCH_S, event.end_s - EPOCH_S


def kinds(evidence):
    return [event.kind for event in evidence.events]


def assert_step(evidence):
    (series,) = evidence.series
    is_high = series.values > 17
    assert series.at_s[1:][np.diff(is_high)] - EPOCH_S == approx([7, 9], abs=0.25)
    assert np.median(series.values[is_high]) == approx(25, abs=0.2)
    assert np.median(series.values[~is_high]) == approx(10, abs=0.2)
    assert series.values.max() < 26


def forwarded(timed):
    return [(at_s + 0.0002, packet[:8] + b"\x3f" + packet[9:]) for at_s, packet in timed]


VIEWS = {
    "plain": lambda: capture(incident().at_client),
    "ipv6": lambda: capture(incident(version=6).at_client),
    "offloaded": lambda: capture(incident(offload=True).at_client),
    "ethernet gzip": lambda: gzip.compress(capture(incident().at_client, 1, bytes(12) + b"\x08\0")),
    "loopback": lambda: capture(incident().at_client, 0, b"\2\0\0\0"),
    "bridged twice": lambda: capture(incident().at_client * 2, 113, bytes(14) + b"\x08\0"),
    "routed twice": lambda: capture(incident().at_client + forwarded(incident().at_client)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_flap_a_step_and_a_black_hole_are_found_at_the_client(read, view):
    evidence = read(VIEWS[view]())

    assert kinds(evidence) == ["outage", "black_hole"]
    outage, hole = evidence.events
    assert span(outage) == approx((2, 3.5), abs=0.1)
    assert span(outage)[1] - outage.end_known_s <= 3.5 <= span(outage)[1]
    assert span(hole) == approx((11, 14), abs=0.2)
    assert 1190 <= hole.mtu <= 1280 < hole.mtu_below <= 1360
    assert_step(evidence)
    assert evidence.dated


def test_the_server_sees_the_hole_by_its_gaps_and_cannot_tell_the_flap_from_idleness(read):
    network = Network(incident().passes, incident().rtt_s).load(16, (100, 4000, 100, 100), every_s=0.02)
    evidence = read(network.at_server)

    (hole,) = evidence.events
    assert (hole.kind, hole.mtu, hole.mtu_below) == ("black_hole", 1120, 1500)
    assert span(hole) == approx((11, 14), abs=0.2)
    assert any("stops for 1.5 s at 2.0 s" in note for note in evidence.notes)
    assert_step(evidence)


def test_one_connection_that_opens_and_then_sticks_is_a_black_hole(read):
    network = Network(lambda at_s, size: size <= 1280)
    network.request(0, 1460)

    assert [(event.kind, event.mtu_below) for event in read(network.at_client).events] == [
        ("black_hole", 1500)
    ]


def test_a_lone_sender_that_backs_off_leaves_the_end_of_an_outage_open(read):
    talk = [(0, segment(9, 0, 1, 50)), (0.01, segment(9, 1, 50, back=True))]
    talk += [(at_s, segment(9, 50, 1, 50)) for at_s in (1, 1.2, 1.6, 2.4, 4)]
    evidence = read([*talk, (4.01, segment(9, 1, 100, back=True))])

    (outage,) = evidence.events
    assert (*span(outage), outage.end_known_s) == approx((1, 4.01, 1.61), abs=1e-3)
    assert evidence.series[0].values == approx([10], abs=0.01)


@pytest.mark.parametrize("loss", [0.02, 0.1, 0.25])
@pytest.mark.parametrize("every_s", [0.03, 1])
def test_ordinary_loss_is_no_outage_and_no_black_hole(read, loss, every_s):
    chance = random.Random(1)
    network = Network(lambda at_s, size: chance.random() > loss).load(400 * every_s, every_s=every_s)

    for view in (network.at_client, network.at_server):
        assert set(kinds(read(view))) <= {"retransmissions"}


def test_a_burst_of_loss_has_its_time_and_share(read):
    chance = random.Random(2)
    network = Network(lambda at_s, size: not (2 <= at_s < 5 and size > 100 and chance.random() < 0.1))

    (burst,) = read(network.load(7, (9000,)).at_client).events
    assert burst.kind == "retransmissions"
    assert span(burst) == approx((2, 5), abs=0.4)
    assert burst.share == approx(0.1, abs=0.04)


OPENED = [(0, segment(9, 0, 1, 50)), (0.01, segment(9, 1, 50, back=True))]
BACKING_OFF = (1, 1.2, 1.6, 2.4, 4, 7.2)
HARMLESS = {
    "idle": [*OPENED, (60, segment(9, 50, 1, 50)), (60.01, segment(9, 1, 100, back=True))],
    "keep-alives": OPENED + [(at_s, segment(9, 49, 1, 1)) for at_s in BACKING_OFF],
    "window probes": [*OPENED, (0.5, segment(9, 1, 50, back=True, window=0))]
    + [(at_s, segment(9, 50, 1, 1)) for at_s in BACKING_OFF],
    "filtered port": OPENED + [(at_s, segment(7, 0, 0, flags=SYN, back=True)) for at_s in BACKING_OFF],
    "filtered ping": OPENED + [(number, echo(number)) for number in range(1, 9)],
    "one direction": [(at_s, segment(9, 50, 1, 1400)) for at_s in BACKING_OFF[:4]],
    "reordering": OPENED
    + [
        (1 + number / 100 + late_s, packet)
        for number in range(50)
        for late_s, packet in (
            (0, segment(9, 1050 + 2000 * number, 1, 1000)),
            (0.001, segment(9, 50 + 2000 * number, 1, 1000)),
            (0.002, segment(9, 1, 2050 + 2000 * number, back=True)),
        )
    ],
}


@pytest.mark.parametrize("case", HARMLESS)
def test_what_only_looks_like_trouble_is_none(read, case):
    assert read(HARMLESS[case]).events == ()


def test_a_slow_server_is_no_outage_and_no_longer_round_trip(read):
    evidence = read(Network().load(5, (100,), every_s=0.3, server_s=3).at_client)

    assert evidence.events == ()
    assert evidence.series[0].values == approx(10, abs=0.1)


def test_pings_give_round_trips_and_outages(read):
    asked = [(number / 10, echo(number)) for number in range(50)]
    answered = [
        (number / 10 + 0.02, echo(number, back=True)) for number in range(50) if not 20 <= number < 30
    ]
    evidence = read(asked + answered)

    assert [span(event) for event in evidence.events] == [approx((2, 3.02))]
    assert evidence.series[0].values == approx(20, abs=0.01)


@pytest.mark.parametrize("version", [4, 6])
def test_icmp_gives_the_mtu(read, version):
    large = segment(9, 0, 1, 1400, version=version)
    evidence = read([(0, large)] + [(at_s, icmp_error(version, large[:48], 1300)) for at_s in (0.01, 2)])

    assert [(event.kind, event.mtu, span(event)) for event in evidence.events] == [
        ("too_big", 1300, approx((0.01, 2)))
    ]


def test_paths_are_not_mixed_and_no_address_is_kept(read):
    other = Network(rtt_s=lambda at_s: 0.002, version=6).load(2, every_s=0.2)
    evidence = read(Network().load(2).at_client + other.at_client)

    assert evidence.series[0].values == approx(10, abs=0.1)
    assert "Of 2 pairs" in evidence.notes[0] and "2.0 ms" in evidence.notes[0]
    assert "198.18" not in repr(evidence) and "fd00" not in repr(evidence)


def test_many_hosts_and_a_long_span_cost_detail_and_not_memory(read, monkeypatch):
    monkeypatch.setattr(reader, "MOST_FLOWS", 200)
    monkeypatch.setattr(reader, "MOST_PAIRS", 20)
    monkeypatch.setattr(paths, "MOST_BINS", 100)
    syn = segment(9, 0, 0, flags=SYN)
    strangers = [(number / 100, syn[:12] + number.to_bytes(4) + syn[16:]) for number in range(1500)]
    content = capture(incident().at_client + strangers)
    read(OPENED)  # loads scapy
    tracemalloc.start()
    evidence = read(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 1_000_000
    assert kinds(evidence) == ["outage", "black_hole"]
    assert "at least" in " ".join(evidence.notes)


TALK = Network(lambda at_s, size: size < 1281).load(0.2).at_client
FRAMES = [packet[:80] for _, packet in TALK]
SAMPLES = [capture(TALK), pcapng(FRAMES), gzip.compress(capture(TALK), mtime=0)]


@pytest.mark.parametrize("sample", SAMPLES, ids=["pcap", "pcapng", "gzip"])
def test_a_cut_anywhere_is_noted_and_a_whole_file_is_not(read, sample):
    shares = []
    assert not any("truncated" in note for note in read(sample, shares.append).notes)
    assert shares == sorted(shares) and shares[-1] == 1
    for missing in range(1, 56):
        assert "truncated" in read(sample[:-missing]).notes[0]


def test_sections_of_a_pcapng_have_their_own_interfaces_and_may_end_in_statistics(read):
    statistics = struct.pack("<6I", 5, 24, 0, 0, 0, 24)
    evidence = read(pcapng([bytes(60)], 1) + pcapng(FRAMES) + statistics)

    assert evidence.series and not any("truncated" in note for note in evidence.notes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"64 bytes from here\n" * 9, "not a pcap"),
        (SAMPLES[0][:10], "header is cut short"),
        (SAMPLES[0][:24], "no usable IP packet"),
        (SAMPLES[0][:30], "cut short before its first"),
        (SAMPLES[0] + struct.pack("<4I", 1, 1, 2**32 - 1, 60) + bytes(99), f"damaged after {len(TALK)} "),
        (SAMPLES[1] + struct.pack("<2I", 6, 2**32 - 4) + bytes(99), f"damaged after {len(TALK)} "),
        (SAMPLES[1] + struct.pack("<4I", 9, 16, 0, 20) + bytes(99), "damaged after"),
        (
            pcap([FRAMES[0]])[:24] + struct.pack("<4I", 2**31, 0, 40, 40) + FRAMES[0][:40] + SAMPLES[0][24:],
            "order",
        ),
    ],
    ids=["text", "header", "empty", "early cut", "huge record", "huge block", "lengths differ", "times"],
)
def test_what_cannot_be_read_is_named(read, content, cause):
    with pytest.raises(BadInput, match=rf"some\.pcap: .*{cause}"):
        read(content)


def test_a_capture_is_known_by_its_content(tmp_path):
    for content in [*SAMPLES, b"", b"\x1f\x8b", gzip.compress(b"time,rtt\n")]:
        (tmp_path / "file").write_bytes(content)
        assert is_capture(tmp_path / "file") == (content in SAMPLES)
    assert not is_capture(tmp_path)


@settings(max_examples=draws(80), derandomize=True, deadline=None)
@given(st.sampled_from(SAMPLES), st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), max_size=12))
def test_damage_gives_sound_evidence_or_a_message(read, sample, changes):
    content = bytearray(sample)
    for at, byte in changes:
        content[at % len(content)] = byte
    with contextlib.suppress(BadInput):
        evidence = read(bytes(content))
        assert all(
            evidence.start_s <= each.start_s <= each.end_s <= evidence.end_s for each in evidence.events
        )
        assert all((each.values >= 0).all() and (np.diff(each.at_s) >= 0).all() for each in evidence.series)


def test_a_request_is_what_a_client_sends_before_its_answer_and_no_tls_handshake(read):
    timed = []
    for port in range(2000, 2020):
        at_s, hello = (port - 2000) / 4, segment(port, 1, 1, 1800)
        timed += [
            (at_s, hello[:40] + b"\x16\x03" + hello[42:]),
            (at_s + 0.01, segment(port, 1, 1801, 3000, back=True)),
            (at_s + 0.02, segment(port, 1801, 3001, 400)),
            (at_s + 0.03, segment(port, 2201, 3001, 300)),
            (at_s + 0.25, segment(port, 3001, 2501, 9000, back=True)),
        ]

    assert read(timed).load == (700, approx(4))
