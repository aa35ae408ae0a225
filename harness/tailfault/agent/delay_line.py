"""netem's job for kernels that lack it: holds packets in an NFQUEUE and lets each go when it is due."""

from __future__ import annotations

import contextlib
import gc
import random
import socket
import time
from collections import deque
from collections.abc import Sequence

from tailfault.agent.changes import Impair, Port
from tailfault.agent.helper import Selectable, Work, go_first, serve
from tailfault.agent.lines import Message
from tailfault.agent.packet_queue import PacketQueue, payload_of

_WHOLE_PACKET = 0xFFFF


class DelayLine(Work):
    def __init__(self, seed: str, copies: bool, segments: bool) -> None:
        """With `segments`, a chance is drawn for each packet on the wire and not for each GSO packet."""
        self._queue = PacketQueue(_WHOLE_PACKET if copies else int(segments))
        self._draw = random.Random(seed).random
        self._held: deque[tuple[float, int]] = deque()
        self._asked: Message = {}
        self._change = Impair(Port(""))
        self._began = self._ends = self._worst_lag_s = 0.0
        self._losing = False
        self._copies_out: deque[bytes] = deque(maxlen=64)
        self._senders: dict[int, socket.socket] = {}
        go_first()
        gc.disable()

    def greeting(self) -> Message:
        return {"queue": self._queue.number}

    def tune(self, for_s: float, **asked: float) -> None:
        self._asked, self._change = asked, Impair(Port(""), (), **asked)
        self._began = time.monotonic()
        self._ends = self._began + for_s

    def settings(self) -> Message:
        return self._asked

    def lag(self) -> Message:
        worst_s, self._worst_lag_s = self._worst_lag_s, 0.0
        return {"lag_ms": worst_s * 1e3}

    def tally(self) -> Message:
        return {"seen": self._queue.last_id, "missed": self._queue.missed}

    def readable(self) -> Sequence[Selectable]:
        return (self._queue,)

    def advance(self) -> float | None:
        self._admit()
        self._release()
        return max(0.0, self._held[0][0] - time.monotonic()) if self._held else None

    def finish(self) -> None:
        """Closing the queue would drop what it holds."""
        self._admit()
        self._queue.accept_up_to(self._queue.last_id)

    def _admit(self) -> None:
        change, held, draw = self._change, self._held, self._draw
        for packet, data in self._queue.arrivals():
            if change.loss and self._is_lost():
                self._queue.drop(packet)
            elif change.corrupt and draw() < change.corrupt:
                self._queue.accept_altered(packet, self._damaged(payload_of(data)))
            elif change.reorder and draw() >= change.reorder:
                self._queue.accept(packet)
            else:
                if change.duplicate:
                    self._perhaps_copy(payload_of(data))
                due = self._due()
                held.append((max(due, held[-1][0] + change.spacing_s) if held else due, packet))

    def _due(self) -> float:
        change, now = self._change, time.monotonic()
        if change.pause_s:
            left_s = change.pause_s - (now - self._began) % change.pause_period_s
            now = max(now, min(now + left_s, self._ends))
        return now + change.delay_s + (change.jitter_s * (2 * self._draw() - 1) if change.jitter_s else 0)

    def _is_lost(self) -> bool:
        if not self._change.loss_burst:
            return self._draw() < self._change.loss
        begins, ends = self._change.gilbert()
        self._losing = self._draw() >= ends if self._losing else self._draw() < begins
        return self._losing

    def _damaged(self, payload: bytes) -> bytes:
        """One bit past the IP header is flipped, so the packet travels on and fails its checksum."""
        header = 4 * (payload[0] & 15) if payload[0] >> 4 == 4 else 40
        damaged = bytearray(payload)
        if len(damaged) > header:
            damaged[header + int(self._draw() * (len(damaged) - header))] ^= 1 << int(self._draw() * 8)
        return bytes(damaged)

    def _perhaps_copy(self, payload: bytes) -> None:
        """A copy is sent anew from this node, so it may come through here, and must not be copied again."""
        is_ipv4 = payload[0] >> 4 == 4
        identity = payload[12:84] if is_ipv4 else payload[8:104]
        if identity in self._copies_out:
            self._copies_out.remove(identity)
        elif self._draw() < self._change.duplicate:
            family, to = (socket.AF_INET, payload[16:20]) if is_ipv4 else (socket.AF_INET6, payload[24:40])
            if family not in self._senders:
                self._senders[family] = socket.socket(family, socket.SOCK_RAW | socket.SOCK_NONBLOCK, 255)
            self._copies_out.append(identity)
            with contextlib.suppress(OSError):
                self._senders[family].sendto(payload, (socket.inet_ntop(family, to), 0))

    def _release(self) -> None:
        held, now = self._held, time.monotonic()
        if not held or held[0][0] > now:
            return
        self._worst_lag_s = max(self._worst_lag_s, now - held[0][0])
        while held and held[0][0] <= now:
            _, last = held.popleft()
        self._queue.accept_up_to(last)


if __name__ == "__main__":
    serve(DelayLine)
