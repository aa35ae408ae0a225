"""Captures of made-up TCP conversations over a path whose delay and drops a test decides."""

import struct

from tests.rigs.packets import ip

EPOCH_S = 1_700_000_000
FIN, SYN, ACK = 0x01, 0x02, 0x10


def segment(port, sequence, acked, size=0, flags=ACK, back=False, window=100, options=b"", version=4):
    ports = (80, port) if back else (port, 80)
    numbers = sequence % 2**32, acked % 2**32
    header = struct.pack(">HHIIBBH4x", *ports, *numbers, (5 + len(options) // 4) << 4, flags, window)
    return ip(version, 6, header + options + bytes(size), back=back)


def echo(number, back=False):
    return ip(4, 1, struct.pack(">BxxxHH", 0 if back else 8, 1, number), back=back)


def capture(timed, link_type=101, prefix=b"", snap=96):
    records = [struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, snap, link_type)]
    for at_s, packet in sorted(timed, key=lambda each: each[0]):
        frame, (seconds, micros) = prefix + packet, divmod(round(at_s * 1e6), 10**6)
        records += [
            struct.pack("<4I", EPOCH_S + seconds, micros, len(frame[:snap]), len(frame)),
            frame[:snap],
        ]
    return b"".join(records)


class Network:
    """Each request has a connection of its own. Only the way to the server drops anything."""

    def __init__(self, passes=lambda at_s, size: True, rtt_s=lambda at_s: 0.01, version=4, offload=False):
        self.passes, self.rtt_s, self.version, self.offload = passes, rtt_s, version, offload
        self.at_client, self.at_server, self.port = [], [], 2000
        self.headers = 40 if version == 4 else 60
        self.mss = 1500 - self.headers

    def load(self, seconds, sizes=(100, 4000, 1150, 100, 1300), every_s=0.04, **how):
        for number in range(round(seconds / every_s)):
            self.request(number * every_s, sizes[number % len(sizes)], **how)
        return self

    def request(self, at_s, size, server_s=0.005):
        self.port += 1
        first, offer = 2**32 - 700, struct.pack(">BBH", 2, 4, self.mss)
        for wait_s in (1, 2, 4):
            if self._up(at_s, first - 1, 0, flags=SYN, options=offer):
                break
            at_s += wait_s
        else:
            return
        at_s = self._down(at_s, 0, 0, first, flags=SYN | ACK, options=offer) + 1e-5
        self._up(at_s, first, 1)
        missing = [(start, min(self.mss, size - start)) for start in range(0, size, self.mss)]
        if self.offload:
            self.at_client.append((at_s, self._segment(first, 1, size)))
        sending, timeout_s = list(missing), 0.2 + self.rtt_s(at_s)
        for attempt in range(8):
            is_seen = attempt > 0 or not self.offload
            arrived = [each for each in sending if self._up(at_s, first + each[0], 1, each[1], is_seen)]
            missing = [each for each in missing if each not in arrived]
            if not missing:
                self._down(at_s, 0 if size > self.mss else min(server_s, 0.04), 1, first + size)
                done_s = self._down(at_s, server_s, 1, first + size, 200)
                self._up(done_s + 0.04, first + size, 201)
                return
            if arrived:
                edges = first + arrived[-1][0], first + sum(arrived[-1])
                sack = struct.pack(">BBBBII", 1, 1, 5, 10, *(edge % 2**32 for edge in edges))
                at_s = self._down(at_s, 0, 1, first + missing[0][0], options=sack) + 0.004
            else:
                at_s, timeout_s = at_s + timeout_s, 2 * timeout_s
            sending = missing[:1]

    def _segment(self, *numbers, **how):
        return segment(self.port, *numbers, version=self.version, **how)

    def _up(self, at_s, sequence, acked, size=0, is_seen=True, **how):
        packet = self._segment(sequence, acked, size, **how)
        if is_seen:
            self.at_client.append((at_s, packet))
        if arrives := self.passes(at_s, len(packet)):
            self.at_server.append((at_s + self.rtt_s(at_s) / 2, packet))
        return arrives

    def _down(self, asked_s, held_s, *numbers, **how):
        packet, rtt_s = self._segment(*numbers, back=True, **how), self.rtt_s(asked_s)
        self.at_server.append((asked_s + rtt_s / 2 + held_s + 1e-5, packet))
        self.at_client.append((asked_s + rtt_s + held_s + 1e-5, packet))
        return asked_s + rtt_s + held_s + 1e-5
