"""Both ends of the wire, on real pipes."""

import contextlib
import os
import sys
import time

import pytest

from tailfault.errors import EnvironmentFailure
from tailfault.wire.child import Child, ReportedFailure
from tailfault.wire.clock import ClockReading, ReadClock, read_clock, sync_clock
from tailfault.wire.codec import encode
from tailfault.wire.lines import Backlog, Reader, offer, send
from tailfault.wire.messages import Failure


@pytest.fixture
def pipe():
    ends = os.pipe()
    yield ends
    for end in ends:
        with contextlib.suppress(OSError):
            os.close(end)


def saying(*lines):
    script = f"import sys; sys.stdout.buffer.write({b''.join(lines)!r}); sys.exit(3)"
    return contextlib.closing(Child.spawn("it", [sys.executable, "-S", "-c", script]))


def test_a_reader_joins_pieces_and_ends_with_its_peer(pipe):
    reader, line = Reader([Failure], pipe[0]), encode(Failure("one"))

    os.write(pipe[1], line[:5])
    assert reader.read() == []
    os.write(pipe[1], line[5:])
    send(Failure("two"), pipe[1])
    os.close(pipe[1])

    assert [reader.receive(), reader.receive()] == [Failure("one"), Failure("two")]
    with pytest.raises(EOFError):
        reader.receive()


def test_on_a_full_pipe_an_offer_is_dropped_and_a_backlog_is_kept(pipe):
    for end in pipe:
        os.set_blocking(end, False)
    reader, backlog, long = Reader([Failure], pipe[0]), Backlog(pipe[1]), Failure("x" * 3_000_000)

    backlog.add(long)
    backlog.flush()
    assert backlog and not offer(Failure("dropped"), pipe[1])

    received = reader.read()
    while backlog:
        backlog.flush()
        received += reader.read()
    assert received == [long] and reader.read() == []


def test_a_child_keeps_what_was_not_asked_for():
    with saying(b"Welcome\n", encode(ReadClock()), b'{"type":"other"}\n', encode(ClockReading(2.0))) as child:
        assert child.ask(ReadClock()) == ClockReading(2.0)
        assert child.drain(ReadClock, ClockReading) == [ReadClock()]


@pytest.mark.parametrize(
    ("line", "error", "complaint"),
    [
        (encode(Failure("no clock")), ReportedFailure, "it: no clock"),
        (b'{"type":"ClockReading"}\n', EnvironmentFailure, 'it: a "ClockReading" message is malformed'),
        (b'{"type":"Clo', EnvironmentFailure, 'it ended with status 3: {"type":"Clo'),
    ],
)
def test_a_child_that_does_not_answer_says_why(line, error, complaint):
    with saying(line) as child, pytest.raises(error, match=complaint):
        child.ask(ReadClock())


def test_a_shared_clock_has_no_offset():
    assert sync_clock(read_clock).offset_s == 0


def test_another_clock_is_found_to_within_the_stated_error():
    found = sync_clock(lambda _: ClockReading(time.monotonic() + 100))

    assert abs(found.offset_s - 100) <= found.error_s + 1e-9 and found.error_s < 50
