"""The controller's end of `bootstrap`: orders and answers on a process's streams, before it is a Child."""

import contextlib
import functools
import json
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from tailfault.nodes import bootstrap
from tailfault.nodes.child import Message
from tailfault.nodes.deadline import Result, within
from tailfault.wire.child import Process, quoted

_MARK = bootstrap.MARK.encode()
_PIECE_BYTES = 1 << 17
_ECHO_BYTES = 24
_LAST_WORDS_S = 2.0


class Refusal(Exception):
    """Why the program cannot start on this node."""


class Ended(Refusal):
    def __init__(self, status: int | None, last_words: str) -> None:
        how = "it closed its output" if status is None else f"it ended with status {status}"
        super().__init__(f"{how}: {last_words}" if last_words else how)
        self.status, self.last_words = status, last_words


class Handshake:
    """The two ends speak strictly in turn, so no buffer holds bytes that are meant for the next program."""

    def __init__(self, process: Process, patience_s: float) -> None:
        assert process.stdin is not None and process.stdout is not None and process.stderr is not None
        self._process, self._patience_s = process, patience_s
        self._input, self._output, self._errors = process.stdin, process.stdout, process.stderr
        self._noise: deque[str] = deque(maxlen=4)
        self._listener = threading.Thread(target=self._read_errors, daemon=True)
        self._listener.start()

    def greet(self) -> Message:
        """Types the bootstrap in at Python's prompt, and returns what it says of itself."""
        self._send(_first_line())
        return self._answer()

    def ask(self, order: str, upload: bytes = b"", **fields: Any) -> Message:
        self._send(json.dumps({"order": order, **fields}).encode() + b"\n" + upload)
        return self._answer()

    def finish(self) -> None:
        """Waits until Python's prompt has been taken off the error stream, which the program now owns."""
        self._listener.join(_LAST_WORDS_S)

    def abandon(self) -> None:
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_LAST_WORDS_S)
        # Closing a stream waits for any thread that is still stuck on it.
        for stream in (self._input, self._output, self._errors):
            threading.Thread(target=_close, args=(stream,), daemon=True).start()

    def _send(self, data: bytes) -> None:
        """The deadline is for each piece, so a slow link is no failure. Why a write failed is read next."""
        with contextlib.suppress(OSError):
            for start in range(0, len(data), _PIECE_BYTES):
                self._in_time(functools.partial(self._write, data[start : start + _PIECE_BYTES]))

    def _write(self, piece: bytes) -> None:
        self._input.write(piece)
        self._input.flush()

    def _answer(self) -> Message:
        answer = self._in_time(self._read_answer)
        if answer is None:
            raise self._ended()
        if "error" in answer:
            raise Refusal(answer["error"])
        return answer

    def _read_answer(self) -> Message | None:
        with contextlib.suppress(OSError):
            while line := self._output.readline():
                if line.startswith(_MARK + b"{") and line.endswith(b"}\n"):
                    answer: Message = json.loads(line.removeprefix(_MARK))
                    return answer
                if _first_line()[:_ECHO_BYTES] in line:
                    raise Refusal("it runs on a terminal, which garbles what we send; leave out -t or --tty")
                self._note(line)
        return None

    def _read_errors(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            while (line := self._errors.readline()) and not line.startswith(_MARK):
                self._note(line)

    def _note(self, line: bytes) -> None:
        if text := quoted(line.replace(b">>> ", b"")):
            self._noise.append(text)

    def _in_time(self, work: Callable[[], Result]) -> Result:
        try:
            return within(self._patience_s, work)
        except TimeoutError:
            said = f"; it last said: {self._noise[-1]}" if self._noise else ""
            raise Refusal(f"it did not answer within {self._patience_s:g} s{said}") from None

    def _ended(self) -> Ended:
        self._listener.join(_LAST_WORDS_S)
        try:
            status = self._process.wait(_LAST_WORDS_S)
        except subprocess.TimeoutExpired:
            status = None
        return Ended(status, "; ".join(self._noise.copy()))


@functools.cache
def _first_line() -> bytes:
    """Any Python 3 can parse it, so one that is too old for the bootstrap still tells its version."""
    source = Path(bootstrap.__file__).read_text(encoding="utf-8")
    too_old = f"print('\\n{bootstrap.MARK}' + json.dumps(dict(version=sys.version_info[:3])), flush=True)"
    run = f"exec({source!a}) if sys.version_info >= (3, 9) else {too_old}"
    return f"import json, os, sys; {run}; os._exit(1)\n".encode()


def _close(stream: IO[bytes]) -> None:
    with contextlib.suppress(OSError):
        stream.close()
