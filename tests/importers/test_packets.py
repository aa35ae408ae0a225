import contextlib
import gzip
import struct
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tailfault.errors import BadInput
from tailfault.importers.capture_events import Events, capture_series
from tailfault.importers.packets import SYN, dissect, read_packets
from tests.rigs.packets import icmp_error, ip, pcap, pcapng, tcp

PACKETS = [ip(4, 6, tcp(4000, 80, 7) + bytes(100)), ip(6, 6, tcp(4000, 80, 8) + bytes(200))]
TYPES = [b"\x08\x00", b"\x86\xdd"]
FILES = {
    "raw": pcap(PACKETS),
    "big-endian": pcap(PACKETS, order=">"),
    "nanoseconds": pcap(PACKETS, magic=0xA1B23C4D),
    "gzip": gzip.compress(pcap(PACKETS), mtime=0),
    "pcapng": pcapng(PACKETS),
    "vlan": pcap([bytes(12) + b"\x81\0\0\1" + t + p for t, p in zip(TYPES, PACKETS, strict=True)], 1),
    "any": pcapng([t + bytes(18) + p for t, p in zip(TYPES, PACKETS, strict=True)], 276),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("capture") / "some.pcap"

    def read(content):
        path.write_bytes(content)
        return list(read_packets(path))

    return read


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_the_same_packets(read, kind):
    packets = read(FILES[kind])

    assert [(p.ports, p.tcp.sequence, p.tcp.payload_bytes) for p in packets] == [
        ((4000, 80), 7, 100),
        ((4000, 80), 8, 200),
    ]
    assert packets[1].at_s == approx(1 + (500e-9 if kind == "nanoseconds" else 500e-6), abs=1e-9)


@pytest.mark.parametrize("kind", ["raw", "pcapng"])
def test_a_file_cut_short_gives_what_it_has(read, kind):
    assert [packet.tcp.sequence for packet in read(FILES[kind][:-250])] == [7]


@given(st.sampled_from(list(FILES)), st.integers(0, 500), st.binary(max_size=3), st.integers(0, 600))
def test_damage_gives_packets_or_a_message(read, kind, at, noise, length):
    with contextlib.suppress(BadInput):
        assert len(read((FILES[kind][:at] + noise + FILES[kind][at + len(noise) :])[:length])) <= 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "not a pcap"), (b"time,latency\n" * 9, "not a pcap"), (pcap(PACKETS, 105), "link type is 105")],
    ids=["empty", "text", "wireless"],
)
def test_what_cannot_be_read_is_named(read, content, cause):
    with pytest.raises(BadInput, match=rf"some\.pcap: .*{cause}"):
        read(content)


def test_reading_loads_none_of_scapys_networking(tmp_path):
    (tmp_path / "a.pcap").write_bytes(FILES["raw"])
    script = (
        "import sys, pathlib; from tailfault.importers.packets import read_packets\n"
        "assert 'scapy' not in sys.modules and list(read_packets(pathlib.Path('a.pcap')))\n"
        "assert not {'scapy.arch', 'scapy.route', 'scapy.layers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def data(sequence, size, version=4):
    return ip(version, 6, tcp(4000, 80, sequence % 2**32) + bytes(size))


def counted(*packets):
    events, counts = Events(), Counter()
    for packet in packets:
        counts.update(dict(events.of(dissect(0, packet))))
    return counts


@given(st.integers(2**32 - 9000, 2**32 + 10))
def test_resends_are_told_by_size_wherever_the_numbers_wrap(first):
    sent = [data(first, 4380), data(first + 4380, 100)]

    assert counted(*sent, data(first + 4480, 0), data(first + 4479, 1)) == {}
    assert counted(*sent, data(first, 1460)) == {"resent_full_size": 1}
    assert counted(*sent, data(first, 4480)) == {"resent_full_size": 3, "resent_small": 1}


def test_full_size_follows_the_peers_mss_and_the_paths_mtu():
    offer = ip(4, 6, tcp(80, 4000, flags=SYN, options=struct.pack(">BBH", 2, 4, 1000)), back=True)
    large = data(0, 1440, version=6)

    assert counted(offer, data(0, 1000), data(0, 1000)) == {"resent_full_size": 1}
    assert counted(large, icmp_error(6, large[:48]), data(0, 1220, version=6)) == {
        "icmp_unreachable": 1,
        "resent_full_size": 1,
    }


def test_a_repeated_syn_is_resent_but_a_reused_port_is_not():
    first, second = (ip(4, 6, tcp(4000, 80, sequence, SYN)) for sequence in (9000, 5))

    assert counted(first, first, second, data(6, 10)) == {"resent_small": 1}


def test_series_rise_when_it_happened_and_end_with_the_capture():
    fragments = [dissect(100.25, ip(version, 17, bytes(8), offset=8)) for version in (4, 6)]
    samples = capture_series(fragments, "capture edge eth0", 100, 100.45)

    assert [each.value for each in samples if each.series == "fragments"] == [0, 0, 0, 2, 2]
