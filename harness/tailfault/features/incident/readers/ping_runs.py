"""Sorts the lines of ping's output into runs, and into what became of each probe."""

import math
import re
from array import array
from collections import Counter
from dataclasses import dataclass, field

from tailfault.features.incident.evidence import require_few_readings
from tailfault.inputs.files import InputFile
from tailfault.inputs.log_lines import Stamp, Stamps, after_stamp, numbered_lines

_SEQUENCE = r"\b(?:icmp_[sr]eq|seq)[= ](\d{1,9})"
_HEADER = re.compile(r"\bPING(?: |6\().{1,600}(?:bytes of data|data bytes|bytes\))")
_TARGET = re.compile(r"PING ([^\s(]+)|--> (\S+)")
_TIME_TAKEN = r"\w{1,12} ?[=<] ?(\d{1,9}(?:[.,]\d{1,9})?)\s?(?:ms|\u043c\u0441|\u6beb\u79d2)"
"""iputils translates "time", and may translate "ms"."""
_REPLY = re.compile(rf"{_SEQUENCE} (?:\S{{1,20}} ){{0,3}}{_TIME_TAKEN}")
_UNANSWERED = re.compile(rf"(?:no answer yet|Request timeout) for {_SEQUENCE}")
_REFUSED = re.compile(rf"From \S{{1,300}} (?:\S{{1,60}} )?{_SEQUENCE} ")
_TOO_BIG = re.compile(r"[Ff]rag needed|[Mm]essage too l(?:ong|arge)|Packet too big")
_MTU = re.compile(r"(?i)mtu[ =:]{1,3}(\d{2,5})\b")
_SUMMARY = re.compile(r"\b(\d{1,12}) packets transmitted, (\d{1,12}) (?:packets )?received")
_ELAPSED = re.compile(r"loss, time (\d{1,12}) ?ms")
_WRAP = 65_536
_LATEST_REPLY = 5_000
"""In probes. A sequence number further back than this has wrapped."""
_FEW_PROBES = 2


def looks_like_ping(text: str) -> bool:
    return any(pattern.search(text) for pattern in (_HEADER, _REPLY, _UNANSWERED, _REFUSED))


@dataclass
class PingRun:
    """One start of ping. Probes are counted from 0."""

    line: int
    target: str = ""
    first_sequence: int | None = None
    headed: bool = False
    rtt_ms: "array[float]" = field(default_factory=lambda: array("d"))
    """Infinite until a reply is read."""
    sent_s: "array[float]" = field(default_factory=lambda: array("d"))
    """NaN where no line shows it."""
    began_s: float | None = None
    whole_seconds: bool = False
    too_big: dict[int, int | None] = field(default_factory=dict)
    """The MTU, by probe."""
    elapsed_s: float | None = None
    received: int | None = None
    """As its summary says."""
    interrupted: bool = False
    unmarked: int = 0
    """Replies to a probe that had one, with no DUP! on them. A summary may count them."""
    follows: "PingRun | None" = None
    """The run in whose midst its numbers began again. They may yet prove to be that one's duplicates."""

    @property
    def replies(self) -> int:
        return sum(map(math.isfinite, self.rtt_ms))

    def probe(self, sequence: int) -> int:
        if self.first_sequence is None or (not self.rtt_ms and sequence < self.first_sequence):
            self.first_sequence = sequence
        last = len(self.rtt_ms) - 1
        ahead = (sequence - self.first_sequence - last) % _WRAP
        return last + ahead - _WRAP * (ahead > _WRAP - _LATEST_REPLY and bool(self.rtt_ms))

    def gives_way(self, sequence: int) -> bool:
        """Whether a number goes on from the run that this one follows, and not from this one."""
        if self.follows is None:
            return False
        own, its = (run.probe(sequence) - len(run.rtt_ms) for run in (self, self.follows))
        return 0 <= its <= own if len(self.rtt_ms) <= _FEW_PROBES else 0 <= its < min(own, _FEW_PROBES)

    def starts_again(self, sequence: int) -> bool:
        """Whether a reply may be the first of a new run, whose header is missing."""
        if not self.rtt_ms:
            return False
        probe = self.probe(sequence)
        if probe >= len(self.rtt_ms):
            return sequence <= 1 and probe - len(self.rtt_ms) > _LATEST_REPLY
        return sequence <= 1 and (probe < 0 or math.isfinite(self.rtt_ms[probe]))


class PingLog:
    def __init__(self, file: InputFile, stamps: Stamps) -> None:
        self.runs: list[PingRun] = []
        self.seen: Counter[str] = Counter()
        self.first_unread = 0
        """The line of the first reply whose round trip could not be read."""
        self._path, self._stamps = file.path, stamps
        self._open: PingRun | None = None
        self._lone_stamp: Stamp | None = None
        self._probes = self._line = 0
        require_few_readings(sum(piece.text.count(b" ms\n") for piece in file.pieces()), file.path)
        for self._line, text in numbered_lines(file):
            self._take(text)

    def _take(self, text: str) -> None:
        if found := _REPLY.search(text):
            self._reply(int(found[1]), float(found[2].replace(",", ".")), text)
        elif found := _UNANSWERED.search(text):
            self.seen["unanswered"] += 1
            run, probe = self._reach(int(found[1]))
            # The line is printed as the next probe leaves, which may be the last that the file shows.
            if (stamp := self._stamp(text, run)) and probe >= 0:
                self._sent(run, probe + 1, stamp.at_s)
        elif _TOO_BIG.search(text):
            self._too_big(text)
        elif found := _REFUSED.search(text):
            self.seen["errors"] += "Redirect" not in text
            self._reach(int(found[1]))
        elif _HEADER.search(text):
            self._header(text)
        elif found := _SUMMARY.search(text):
            self._summary(int(found[1]), int(found[2]), text)
        elif "^C" in text and self._open:
            self._open.interrupted = True
        elif "seq=" in text and ("bytes from" in text or "ttl=" in text):
            self.seen["unread"] += 1
            self.first_unread = self.first_unread or self._line
        elif after_stamp(text.strip()) == "":
            # A loop may call `date` before each run. Behind `ts`, this is only an empty line.
            self._lone_stamp = self._stamps.read(text, self._line)

    def _header(self, text: str) -> None:
        target = _TARGET.search(text)
        # Only iputils counts from 1, and only it has no colon before the size.
        from_zero = "PING6" in text or re.search(r": \d{1,5} data bytes", text)
        run = self._begin(
            PingRun(self._line, target[0] if target else "", 0 if from_zero else 1, headed=True)
        )
        if stamp := self._stamp(text, run) or self._lone_stamp:
            run.began_s = stamp.at_s
        self._lone_stamp = None

    def _reply(self, sequence: int, rtt_ms: float, text: str) -> None:
        if "(DUP" in text:
            self.seen["duplicates"] += 1
            return
        if self._open and self._open.starts_again(sequence):
            self._begin(PingRun(self._line, self._open.target, follows=self._open))
        run, probe = self._reach(sequence)
        if probe < 0:
            self.seen["strays"] += 1
            return
        if math.isfinite(run.rtt_ms[probe]):
            run.unmarked += 1
            return
        run.rtt_ms[probe] = rtt_ms
        if stamp := self._stamp(text, run):
            self._sent(run, probe, stamp.at_s - rtt_ms / 1000)

    def _too_big(self, text: str) -> None:
        if numbered := _REFUSED.search(text):
            run, probe = self._reach(int(numbered[1]))
        else:
            run = self._current()
            probe = len(run.rtt_ms)
            self._grow(run, probe + 1)
        if probe >= 0:
            mtu = _MTU.search(text)
            run.too_big[probe] = int(mtu[1]) if mtu else None
            if stamp := self._stamp(text, run):
                self._sent(run, probe, stamp.at_s)

    def _summary(self, transmitted: int, received: int, text: str) -> None:
        if self._open and (earlier := self._open.follows) and earlier.headed:
            self._rejoin((earlier.first_sequence or 0) + transmitted)
        run, self._open = self._open, None
        if run and run.headed:
            run.received = received
            self._grow(run, transmitted)
            if elapsed := _ELAPSED.search(text):
                run.elapsed_s = int(elapsed[1]) / 1000

    def _stamp(self, text: str, run: PingRun) -> Stamp | None:
        stamp = self._stamps.read(text, self._line)
        if stamp:
            run.whole_seconds = stamp.whole_seconds
        return stamp

    def _sent(self, run: PingRun, probe: int, at_s: float) -> None:
        run.sent_s.extend([math.nan] * (probe + 1 - len(run.sent_s)))
        run.sent_s[probe] = at_s

    def _reach(self, sequence: int) -> tuple[PingRun, int]:
        self._rejoin(sequence)
        run = self._current()
        probe = run.probe(sequence)
        self._grow(run, probe + 1)
        return run, probe

    def _rejoin(self, sequence: int) -> None:
        """What looked like a new run was duplicates, if the old one's numbers then go on."""
        while (run := self._open) and run.follows and run.gives_way(sequence):
            run.follows.unmarked += run.replies + run.unmarked
            self.runs.pop()
            self._open = run.follows

    def _grow(self, run: PingRun, probes: int) -> None:
        if (more := probes - len(run.rtt_ms)) > 0:
            self._probes += more
            require_few_readings(self._probes, f"{self._path}:{self._line}")
            run.rtt_ms.extend([math.inf] * more)

    def _current(self) -> PingRun:
        return self._open or self._begin(PingRun(self._line, self.runs[-1].target if self.runs else ""))

    def _begin(self, run: PingRun) -> PingRun:
        # A run costs about as much memory and time as twenty probes.
        self._probes += 20
        require_few_readings(self._probes, f"{self._path}:{self._line}")
        self.runs.append(run)
        self._open = run
        return run
