"""Starts Python processes by forking one that has done the slow imports, which saves a second or two each.

A forked process is real in all else: it has its own streams, environment, signals and exit code.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_SERVER = Path(__file__).with_name("fork_server.py")
_PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
_USUAL = {**os.environ}


def _read_at_start(environment):
    """The variables that a process must be born with."""
    return {name: value for name, value in environment.items() if name.startswith(("PYTHON", "LOCUST"))}


class ForkServer:
    """It starts when it is first asked, and ends with this process."""

    def __init__(self, *modules):
        self._modules = modules
        self._line = None

    def start(self, code, arguments=(), *, cwd=None, env=None, **streams):
        """As `Popen` of `python -c code`, with three pipes. A new interpreter runs it if `env` needs one."""
        env = {**(os.environ if env is None else env)}
        if sys.platform != "linux" or _read_at_start(env) != _read_at_start(_USUAL):
            command = [sys.executable, "-P", "-c", code, *arguments]
            return subprocess.Popen(command, cwd=cwd, env=env, **_PIPES | streams)
        order = {"code": code, "arguments": list(arguments), "cwd": str(cwd or Path.cwd()), "env": env}
        return Forked(self._connect(), order, **streams)

    def _connect(self):
        if self._line is None:
            self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            command = [sys.executable, "-P", _SERVER, str(theirs.fileno()), *self._modules]
            with theirs:
                # Python sets up its streams by what they are at its start, and the forks' will be pipes.
                self._server = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=_USUAL, **_PIPES)
        assert self._server.poll() is None, self._server.stderr.read().decode()
        return self._line


class Forked:
    """The part of `Popen` that the tests and tailfault use."""

    def __init__(self, line, order, stderr=subprocess.PIPE, text=False):
        reports, inputs, outputs, errors = (os.pipe() for _ in range(4))
        theirs = [reports[1], inputs[0], outputs[1], (outputs if stderr == subprocess.STDOUT else errors)[1]]
        socket.send_fds(line, [json.dumps(order).encode()], theirs)
        for descriptor in {*theirs, errors[1]}:
            os.close(descriptor)
        mode = "t" if text else "b"
        self.stdin = os.fdopen(inputs[1], f"w{mode}")
        self.stdout, self.stderr = (os.fdopen(ends[0], f"r{mode}") for ends in (outputs, errors))
        self._reports = os.fdopen(reports[0], "rb", buffering=0)
        self.pid = int(self._reports.readline())
        self.returncode = None

    def poll(self, wait_s=0):
        if self.returncode is None and select.select([self._reports], [], [], wait_s)[0]:
            self.returncode = int(self._reports.readline())
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired("a forked process", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
