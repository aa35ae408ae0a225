"""Each kind of text evidence gives the readings that were written into it."""

import gzip
import random
from math import inf
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from pytest import approx

from tailfault.errors import BadInput
from tailfault.features.incident import sources
from tailfault.features.incident.evidence import Hints
from tailfault.features.incident.sources import read_text_evidence
from tests.features.incident.samples import HEADER, MAC_HEADER, NOON, SAMPLES, check_promises, matrix, reply

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture
def read(tmp_path):
    def read(text, **hints):
        path = tmp_path / "file"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        evidence = read_text_evidence(path, Hints(**hints))
        if evidence:
            check_promises(evidence)
        return evidence

    return read


def points(series, zero=0):
    return [
        (round(at - zero, 3), round(value, 6)) for at, value in zip(series.at_s, series.values, strict=True)
    ]


def spans(evidence, zero=NOON):
    return [
        (each.label, round(each.start_s - zero, 3), round(each.end_s - zero, 3)) for each in evidence.events
    ]


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        (
            "ping/centos-7.7_ping-hostname-O.out",
            ["19 replies in 27.6 ms to 36.7 ms", "1 reported as unanswered"],
        ),
        ("ping/centos-7.7_ping-ip-dup.out", ["2 replies", "19 duplicates"]),
        ("ping/pi_ping-ip-O-D.out", ["0 replies", "4 reported as unanswered"]),
        (
            "flent/rrul_icmp_rtt.csv",
            ["682 readings", "65 lost", "149.8 s", "10.4 ms / 47.8 ms / 319 ms / 404 ms"],
        ),
        ("mahimahi/ATT-LTE-driving-2016.up", ["19,101 lines over 120 s", "1.91Mbit/s", "gap 4,061 ms"]),
    ],
)
def test_public_files_give_their_known_facts(shared, name, facts):
    evidence = read_text_evidence(shared / "data" / name, Hints())
    check_promises(evidence)
    assert [fact for fact in facts if fact not in evidence.facts] == []


def test_public_load_results_are_left_to_the_request_reader(shared):
    results = list((shared / "data/results").glob("*.csv"))
    assert [read_text_evidence(path, Hints(quantity="rtt_ms")) for path in results] == [None] * 3


@pytest.mark.parametrize(
    "content",
    [
        "start,latency_ms,ok\n0,10,true\n",
        "timestamp,latency_ms\n0,10\n",
        "time,latency_ms,ok,throughput_mbps\n0,10,true,5\n",
        '{"type":"Point","metric":"http_req_duration","data":{}}\n',
        "120\n15\n90\n",
        "",
        b"PAR1\0\0\xff",
        b"\xd4\xc3\xb2\xa1\x02\0\x04\0",
    ],
)
def test_other_files_are_none_of_ours(read, content):
    assert read(content) is None


def test_a_probe_stands_at_its_sending_time_and_one_too_big_is_no_loss(read):
    evidence = read(SAMPLES["linux.txt"])
    assert evidence.dated
    assert evidence.series[0].at_s - NOON == approx([0, 0.2, 0.8, 1, 1.2], abs=0.002)
    assert list(evidence.series[0].values) == [10, inf, 30, inf, inf]
    (event,) = evidence.events
    assert (event.kind, event.mtu) == ("too_big", 1400)
    assert (event.start_s - NOON, event.end_s - NOON) == approx((0.4, 0.8), abs=0.002)


def test_a_late_reply_on_macos_is_no_loss_even_across_midnight(read):
    evidence = read(SAMPLES["mac.txt"])
    assert not evidence.dated
    assert points(evidence.series[0]) == [(0, 10), (1, 1500), (2, 20)]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (HEADER + reply(3, 5), [inf, inf, 5]),
        (MAC_HEADER + "64 bytes from 192.0.2.7: seq=1 ttl=64 time=5.000 ms\n", [inf, 5]),
        ("PING6(56=40+8+8 bytes) ::1 --> ::1\n16 bytes from ::1, icmp_seq=0 hlim=64 time=5 ms\n", [5]),
        ("PING ::1(::1) 56 data bytes\n64 bytes from ::1: icmp_seq=1 ttl=64 time=5,5 ms\n", [5.5]),
        (HEADER + "From gw (192.0.2.1) icmp_seq=1 Destination Host Unreachable\n" + reply(2, 5), [inf, 5]),
        (reply(65534, 1) + reply(0, 3) + reply(65535, 2) + reply(2, 4), [1, 2, 3, inf, 4]),
        (HEADER + reply(1, 1) + HEADER + reply(2, 2), [1, inf, 2]),
        (reply(1, 1) + reply(2, 2) + reply(1, 3), [1, 2, 3]),
        (HEADER + reply(1, 1) + "^C\n2 packets transmitted, 1 received, 50% packet loss\n", [1]),
    ],
)
def test_sequence_numbers_show_what_was_lost(read, text, values):
    assert list(read(text).series[0].values) == values


@pytest.mark.parametrize("headed", [True, False])
@pytest.mark.parametrize(
    "numbers",
    [
        [*range(1, 31), 1, *range(31, 61)],
        [*range(1, 31), 1, 1, 17, *range(31, 61)],
        [*range(1, 31), *range(1, 11), *range(31, 61)],
        sorted([*range(1, 61)] * 3),
        [*range(1, 31), *(each for number in range(1, 31) for each in (number, number + 30))],
    ],
    ids=["first", "several", "stretch", "all thrice", "interleaved"],
)
def test_repeated_numbers_are_duplicates_though_nothing_marks_them(read, numbers, headed):
    text = "".join(reply(number, number) for number in numbers)
    summary = f"60 packets transmitted, {len(numbers)} received, 0% packet loss\n"

    evidence = read(HEADER + text + summary if headed else text)

    assert list(evidence.series[0].values) == list(range(1, 61))
    assert f"{len(numbers) - 60} duplicate" in evidence.facts


def test_repeated_numbers_in_a_table_are_duplicates_too(read):
    rows = [(1, 10), (2, 20), (3, 30), (4, 40), (1, 3010), (5, ""), (5, 50), (5, 900), (6, 60)]
    text = "time,seq,rtt_ms\n" + "".join(f"{at},{seq},{ms}\n" for at, (seq, ms) in enumerate(rows))

    assert list(read(text).series[0].values) == [10, 20, 30, 40, 50, 60]


def test_the_interval_comes_from_the_user_the_summary_or_a_stated_guess(read):
    text = HEADER + reply(1, 1) + reply(3, 1)
    summary = "3 packets transmitted, 2 received, 33% packet loss, time 400ms\n"
    assert list(read(text + summary).series[0].at_s) == approx([0, 0.2, 0.4])
    assert list(read(text, interval_s=5).series[0].at_s) == [0, 5, 10]
    assert "taken as 1 s" in read(text).notes[0]


@pytest.mark.parametrize(
    "spelling",
    [
        "May 01 14:00:{:02} ",
        "Wed May  1 14:00:{:02} CEST 2024: ",
        "Wed 01 May 2024 12:00:{:02} PM UTC - ",
        "[2024-05-01 14:00:{:02}] ",
        "2024-05-01T07:00:{:02}-05:00 ",
        "17145648{:02} ",
    ],
)
def test_stamps_in_whole_seconds_still_give_an_even_beat(read, spelling):
    text = "".join(reply(at + 1, 1, spelling.format(at // 5)) for at in range(100))
    at_s = read(text, zone=BERLIN, year=2024).series[0].at_s
    assert at_s - NOON == approx(0.1 + 0.2 * np.arange(100), abs=0.15)


def test_two_pings_in_one_file_are_pointed_out(read):
    assert "two pings" in " ".join(read(reply(7, 1) + reply(7, 50)).notes)


def test_runs_to_other_targets_are_other_series(read):
    other = HEADER.replace("gpu", "cam")
    runs = [
        f"{NOON + 60 * at}\n{header}{reply(1, at + 1)}" for at, header in enumerate((HEADER, other, HEADER))
    ]
    first, second = read("".join(runs)).series
    assert (points(first, NOON), points(second, NOON)) == ([(0, 1), (120, 3)], [(60, 2)])


def test_a_table_gives_a_series_for_each_column(read):
    rtt, loss = read(SAMPLES["series.csv"]).series
    assert points(rtt, NOON) == [(0, 10.5), (1, 11.25), (2, inf), (3, 1250.5)]
    assert points(loss, NOON) == [(0, 0), (1, 0.025), (3, 0.5)]


@pytest.mark.parametrize(("numbers", "lost"), [((65535, 1), 1), ((40000, 1, 3), 1), ((5, 7, 6), 0)])
def test_a_tables_sequence_may_wrap_start_again_or_come_late(read, numbers, lost):
    rows = "".join(f"{at},{number},1\n" for at, number in enumerate(numbers))
    assert np.isinf(read(f"time,seq,rtt_ms\n{rows}").series[0].values).sum() == lost


def test_grafana_exports_old_and_new(read):
    rtt, rate = read(SAMPLES["grafana.csv"], zone=BERLIN).series
    assert points(rtt, NOON - 7200) == [(0, 12.3), (15, 1200), (30, 0.8)]
    assert points(rate, NOON - 7200) == [(0, 1.5e6), (30, 16384)]
    rtt, loss = read(SAMPLES["old_grafana.csv"]).series
    assert (points(rtt, NOON), points(loss, NOON)) == ([(0, 10)], [(0, 0.05)])


@pytest.mark.parametrize(
    ("name", "cell", "hints", "quantity", "value"),
    [
        ("RTT (s)", "0,02", {"unit": "ms"}, "rtt_ms", 20),
        ("rtt_min", "20", {"unit": "us"}, "rtt_ms", 0.02),
        ("rtt us-east", "20", {"unit": "ms"}, "rtt_ms", 20),
        ("ping_rtt_seconds * 1000", "20", {"unit": "ms"}, "rtt_ms", 20),
        ("sum(rate(node_network_receive_bytes_total[1m]))", "2", {}, "bits_per_s", 16),
        ("ping_ms", "timeout", {}, "rtt_ms", inf),
        ("latency_ms", "20", {"quantity": "rtt_ms"}, "rtt_ms", 20),
        ("Value", "2", {"unit": "MB/s"}, "bits_per_s", 16e6),
        ("rate_mbps", "2", {}, "bits_per_s", 2e6),
        ("rx_bytes_per_second", "2", {}, "bits_per_s", 16),
        ("packet loss", "2%", {}, "loss", 0.02),
        ("probe_success", "1", {}, "loss", 0),
    ],
)
def test_the_unit_comes_from_the_cell_the_name_or_the_user(read, name, cell, hints, quantity, value):
    (series,) = read(f"time;{name}\n0;{cell}\n", **hints).series
    assert (series.quantity, series.values[0]) == (quantity, approx(value))


def test_the_hour_that_autumn_repeats_keeps_its_order(read):
    rows = "".join(f"2024-10-27 02:{minute},{at}\n" for at, minute in enumerate(("20", "50", "20", "50")))
    (series,) = read(f"time,rtt_ms\n{rows}", zone=BERLIN).series
    assert points(series, series.at_s[0]) == [(0, 0), (1800, 1), (3600, 2), (5400, 3)]


def test_a_saved_range_query(read):
    loss, rtt = read(SAMPLES["range.json"]).series
    assert (points(loss, NOON), points(rtt, NOON)) == ([(0, 0), (15, 1), (30, 0)], [(0, 10)])


def test_link_messages_pair_into_outages(read):
    assert spans(read(SAMPLES["monitor.txt"])) == [("eth0", 0.005, 1.505)]
    new_year = 1704067200
    assert spans(read(SAMPLES["syslog.txt"], year=2023), new_year) == [("eth0", -2, 3), ("enx...", 4, 10)]
    assert spans(read(SAMPLES["syslog.txt"], year=2023, interface="eth0"), new_year) == [("eth0", -2, 3)]


@pytest.mark.parametrize(
    ("interface", "line", "down", "up"),
    [
        ("eth0", "[2024-05-01T12:00:0{}.000000] [LINK]2: eth0: <UP{}> mtu 1500", "", ",LOWER_UP"),
        ("ens1", "2024-05-01T14:00:0{}+0200 h kernel: mlx5_core 0000:3b:00.0 ens1: Link {}", "down", "up"),
        ("eth1", "[Wed May  1 12:00:0{} 2024] igb 0000:00:14.1 eth1: igb: eth1 NIC Link is {}", "Down", "Up"),
        ("eno1", "May 01 12:00:0{}.000000 h NetworkManager[7]: <info> device (eno1): {}",
         "state change: activated -> unavailable (reason 'carrier-changed')", "carrier: link connected"),
        ("Gi0/1", "000123: *May  1 12:00:0{}.000: %LINK-3-UPDOWN: Interface Gi0/1, changed state to {}",
         "down", "up"),
        ("Ethernet1", "May  1 12:00:0{} sw Ebra: %LINEPROTO-5-UPDOWN: Line protocol on Interface Ethernet1 "
         "(to gpu), changed state to {}", "down", "up"),
        ("Ethernet1/1", "2024 May  1 12:00:0{} sw %ETHPORT-5-IF_{}: Interface Ethernet1/1 is so",
         "DOWN_LINK_FAILURE", "UP"),
        ("ge-0/0/1", "<28>1 2024-05-01T12:00:0{}.000Z sw mib2d 12 SNMP_TRAP_LINK_{} - ifName ge-0/0/1",
         "DOWN", "UP"),
    ],
)  # fmt: skip
def test_each_dialect_of_link_message(read, interface, line, down, up):
    assert spans(read(f"{line.format(2, down)}\n{line.format(5, up)}\n", year=2024)) == [(interface, 2, 5)]


def test_dmesg_counts_from_its_first_line_and_a_disk_is_no_link(read):
    text = (
        "[   10.000000] ata1: link down\n[   12.500000] eth0: Link is Down\n[   13.000000] eth0: Link is Up\n"
    )
    evidence = read(text)
    assert (evidence.dated, spans(evidence, 0)) == (False, [("eth0", 2.5, 3)])


def test_a_host_is_no_interface(read):
    line = "Jan  1 00:00:11 gpu.example app[1]: peer.example: link down\n"
    assert len(read(SAMPLES["syslog.txt"] + line).events) == 2


def test_one_hosts_link_does_not_end_anothers_outage(read):
    lines = ((1, "a", "Lost"), (2, "b", "Gained"), (4, "a", "Gained"))
    text = "".join(f"May  1 12:00:0{at} {host} networkd[1]: eth0: {how} carrier\n" for at, host, how in lines)
    assert spans(read(text, year=2024)) == [("eth0 on host 1", 1, 4)]


@pytest.mark.parametrize("words", ["Zeit=12,5 ms", "temps=12.5 ms", "\u65f6\u95f4=12.5 \u6beb\u79d2"])
def test_a_reply_in_another_language_is_no_lost_probe(read, words):
    text = HEADER + f"64 Bytes von h: icmp_seq=1 ttl=5 {words}\nno answer yet for icmp_seq=2\n"

    assert list(read(text).series[0].values) == [12.5, inf]


@pytest.mark.parametrize(("usual", "values"), [(10, [10, 10]), (1, [1, 0, 1])])
def test_a_round_trip_of_zero_is_a_reading_only_where_it_can_be_rounded(read, usual, values):
    assert list(read(f"time,rtt_ms\n0,{usual}\n1,0\n2,{usual}\n").series[0].values) == values


def test_a_gap_in_the_readings_is_pointed_out(read):
    def notes(missing):
        return " ".join(
            read("t_s,rtt_ms\n" + "".join(f"{at},9\n" for at in range(20) if at not in missing)).notes
        )

    assert "1 gap, the longest of 6 s at 4.0 s" in notes(range(5, 10))
    assert "gap" not in notes([5])


def test_a_table_may_have_times_of_day_with_or_without_a_column_of_dates(read):
    undated = read("time,rtt_ms\n23:59:59,5\n00:00:01,6\n")
    dated = read("Date;Time;rtt_ms\n2024-05-01;12:00;5\n2024-05-02;12:00:01;6\n")

    assert not undated.dated and points(undated.series[0]) == [(0, 5), (2, 6)]
    assert dated.dated and points(dated.series[0], NOON) == [(0, 5), (86_401, 6)]


@pytest.mark.parametrize("name", ["linux.txt", "series.csv", "syslog.txt"])
def test_too_many_lines_are_refused_before_any_is_read(read, monkeypatch, name):
    monkeypatch.setattr(sources, "MAX_LINES", 3)

    with pytest.raises(BadInput, match=r"file: .* over the limit of 3 rows"):
        read(SAMPLES[name] + "\n" * 2000)


def test_a_mahimahi_trace_keeps_its_gap(read):
    assert list(read(SAMPLES["trace.up"]).series[0].values) == approx([480_000, 0, 0, 0, 240_000])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "file:1: this ping output shows no probe"),
        (HEADER + "9 packets transmitted, 9 received, 0% packet loss\n", "file:1: .* without -q"),
        (HEADER + "999999999 packets transmitted, 0 received\n", "file:2: .* limit of 2,000,000"),
        ("time,rtt\n0,0.5\n", 'file:1: "rtt" does not say the unit'),
        ("time,loss\n0,0.5\n", "--unit % or ratio"),
        ("Time,Value\n0,0.5\n", "does not say what it measures"),
        ("time,rtt_ms\n0,1\n1,abc\n", 'file:3: rtt_ms "abc" is not a number'),
        ("time,rtt_ms\n0,1\n1,-1\n", "file:3: .* cannot be a round trip"),
        ("time,rtt_ms\n0,1\n1,5 Mb/s\n", "file:3: .* is not a round trip"),
        ("time,loss_ratio\n0,5\n", "file:2: .* cannot be a loss"),
        ("time,rtt_ms\n0,1,5\n", "file:2: this row has 3 cells"),
        (SAMPLES["range.json"][:-9], "file:1: .* cut short"),
        (SAMPLES["range.json"].replace("matrix", "vector"), "instant query"),
        (matrix(({}, ["1"])), "series 1 does not say what it measures"),
        (matrix(({"__name__": "node_network_receive_bytes_total"}, ["1"])), "is a counter"),
        ("2: eth0: <BROADCAST> mtu 1500\n", "file:1: this link message has no time"),
        ("May  1 12:00:00 h cron[1]: started\n", "no message that a link went down"),
        (
            HEADER + reply(1, 5) + "64 octets de h: icmp_seq=2 ttl=5\n" * 3,
            "file:3: no round trip can be read",
        ),
        ("TIME,RTT_MS,RATE_MBPS\n0,1,5\n", '"RATE_MBPS" does not say the unit'),
        ('time,rate_mbps\n0,"1,250"\n', "file:2: .* between its thousands"),
        ("time,rtt_ms\n0,1\n#DIV/0!,2\n", 'file:3: time "#DIV/0!"'),
        ("1\n" * 60 + "0\n", "file:61: 0 follows 1"),
    ],
)
def test_an_unusable_file_is_refused_with_its_place_and_cause(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(text)


@pytest.mark.parametrize("name", SAMPLES)
def test_it_names_no_host_and_reads_the_same_however_it_was_saved(read, name):
    text = SAMPLES[name]
    evidence = read(text)
    assert "example" not in repr(evidence) and "192.0" not in repr(evidence)
    pasted = "\x1b[32m" + text.replace(" ", "\u00a0") if name.endswith(".txt") else text
    for saved in (
        pasted,
        text.replace("\n", "\r\n").encode(),
        gzip.compress(text.encode("utf-8-sig")),
    ):
        assert repr(read(saved)) == repr(evidence)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused(read, name):
    chance = random.Random(name)
    splinters = ["", "\n", '"', ",", "-", "9" * 12, "1e999", "0", "nan", "\u0663", "[", " " * 900, "1:" * 400]
    usable = 0
    for _ in range(80):
        text = SAMPLES[name]
        for _ in range(chance.randint(1, 3)):
            at, other = chance.randrange(len(text) + 1), chance.randrange(len(text) + 1)
            splinter = chance.choice([*splinters, text[other : other + 60]])
            text = text[:at] + splinter + text[at + chance.randrange(3) :]
        try:
            usable += read(text) is not None
        except BadInput as error:
            assert "file" in str(error)
    assert usable
