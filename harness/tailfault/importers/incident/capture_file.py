"""A pcap or pcapng file as evidence: round trips, outages, resends and limits on packet size."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tailfault.errors import BadInput
from tailfault.importers.incident.capture_findings import findings
from tailfault.importers.incident.capture_flow import USUAL_MTU
from tailfault.importers.incident.capture_paths import HostPair
from tailfault.importers.incident.capture_rtt import round_trips
from tailfault.importers.incident.capture_traffic import MOST_FLOWS, Traffic
from tailfault.importers.incident.evidence import Carried, Event, Evidence, Load
from tailfault.importers.packets import read_packets
from tailfault.workloads.capture_frames import Reading

_YEAR_1990_S, _YEAR_2200_S = 631_152_000, 7_258_118_400
_MOST_DISORDER_S = 1.0
_FEWEST_REQUESTS = 10
_WORDS = {
    "outage": "outages",
    "black_hole": "black holes",
    "too_big": 'ICMP "too big"',
    "retransmissions": "bursts of resends",
}


def read_capture(path: Path, progress: Callable[[float], None] = lambda share: None) -> Evidence:
    """Follows the busiest pair of hosts. `progress` gets the share of the file that has been read."""
    reading, traffic = Reading(progress), Traffic()
    start_s, now_s, misplaced = None, 0.0, 0
    for packet in read_packets(path, reading):
        if now_s <= packet.at_s < _YEAR_2200_S:
            now_s = packet.at_s
        elif now_s - _MOST_DISORDER_S <= packet.at_s < now_s:  # a network card's queues take turns
            packet = packet._replace(at_s=now_s)
        else:
            misplaced += 1
            continue
        if start_s is None:
            start_s = now_s
        traffic.add(packet)
    if reading.ending == "damaged":
        remedy = f"; `tcpdump -r FILE -c {reading.frames} -w NEW` keeps those" if reading.frames else ""
        raise BadInput(f"{path}: this capture is damaged after {reading.frames:,} packets{remedy}")
    if misplaced > traffic.packets:
        raise BadInput(f"{path}: most packets' times are out of order or impossible; `reordercap` sorts them")
    pairs = traffic.finish(now_s)
    if start_s is None or not pairs:
        cause = "is cut short before its first" if reading.ending == "cut" else "holds no usable"
        raise BadInput(f"{path}: this capture {cause} IP packet")
    series, notes = round_trips(pairs[0])
    events = findings(pairs[0], now_s)
    return Evidence(
        file=path.name,
        kind="packet capture",
        dated=start_s >= _YEAR_1990_S,
        start_s=start_s,
        end_s=now_s,
        series=(series,) if series else (),
        events=tuple(events),
        facts=f"{reading.frames:,} packets over {now_s - start_s:,.1f} s",
        notes=(
            *_file_notes(reading, traffic, misplaced),
            *_other_paths(pairs, traffic, now_s),
            *notes,
            *_doubts(pairs[0], events, start_s),
        ),
        carried=_carried(pairs[0]),
        load=next(filter(None, map(_load, pairs)), None),
    )


def _carried(pair: HostPair) -> Carried | None:
    counts = pair.counts
    if not len(counts):
        return None
    so_far = np.cumsum(counts.ip_bytes)
    starts_s = np.array(counts.at_s)
    ends_s = np.minimum(starts_s + counts.width_s, np.append(starts_s[1:], np.inf))
    return Carried(np.ravel([starts_s, ends_s], "F"), np.ravel([so_far - counts.ip_bytes, so_far], "F"))


def _load(pair: HostPair) -> Load | None:
    """The median size. The busiest pair may have none, if it carries a bulk transfer."""
    count, length_s = pair.requests.total(), pair.last_s - pair.first_s
    if count < _FEWEST_REQUESTS or length_s < 1:
        return None
    sizes, counts = zip(*sorted(pair.requests.items()), strict=True)
    return Load(sizes[np.searchsorted(np.cumsum(counts), count / 2, side="right")], count / length_s)


def _file_notes(reading: Reading, traffic: Traffic, misplaced: int) -> Iterator[str]:
    if reading.ending == "cut":
        yield f"The file is truncated. The {reading.frames:,} whole packets before the cut were read."
    if misplaced:
        yield f"Packets skipped because their times are out of order or impossible: {misplaced:,}."
    if traffic.forgotten_flows:
        yield f"Only the {MOST_FLOWS // 2:,} or so connections that were last active were followed at a time."
    if traffic.dropped_findings:
        yield "It holds too many stalls and silences to keep, so later ones are missing. Cut it into parts."


def _other_paths(pairs: Sequence[HostPair], traffic: Traffic, end_s: float) -> Iterator[str]:
    if len(pairs) == 1 and not traffic.forgotten_pairs:
        return
    others = f"at least {len(pairs):,}" if traffic.forgotten_pairs else f"{len(pairs):,}"
    note = (
        f"Of {others} pairs of hosts, only the busiest was followed, which has "
        f"{pairs[0].packets / traffic.packets:.0%} of the packets."
    )
    timed = [series for pair in pairs[1:] if (series := round_trips(pair)[0])]
    if bases_ms := [series.values.min() for series in timed]:
        note += f" The others' lowest round trips run from {min(bases_ms):.1f} to {max(bases_ms):.1f} ms."
    kinds = Counter(kind for pair in pairs[1:] for kind in {event.kind for event in findings(pair, end_s)})
    for kind, count in sorted(kinds.items()):
        note += f" Others with {_WORDS[kind]}: {count:,}."
    yield note + " To follow another, keep only its packets: `tcpdump -r FILE -w NEW host ADDRESS`."


def _doubts(pair: HostPair, events: Sequence[Event], start_s: float) -> Iterator[str]:
    at_s, length_s = pair.pause
    if length_s and not any(event.start_s < at_s + length_s and at_s < event.end_s for event in events):
        yield (
            f"Steady traffic stops for {length_s:.1f} s at {at_s - start_s:.1f} s, with no sign of a sender "
            "trying. That is an idle spell, or an outage between the sender and the capture point."
        )
    if any(leg.is_size_assumed for leg in pair.legs) and any(event.kind == "black_hole" for event in events):
        yield f"With no handshake to tell, packets over {USUAL_MTU} bytes were taken as offloaded segments."
