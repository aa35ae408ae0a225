"""One SSH connection, through its jump hosts. Each step has a deadline, and closing never waits on a peer."""

import contextlib
import functools
import logging
import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import IO

import paramiko
from paramiko.packet import Packetizer

from tailfault.nodes.deadline import Result, within
from tailfault.nodes.ssh.config import SshProblem
from tailfault.nodes.ssh.known_hosts import KnownHost
from tailfault.nodes.ssh.login import log_in
from tailfault.nodes.ssh.route import SshHop

BROKEN = (OSError, EOFError, paramiko.SSHException)
"""What paramiko raises when a connection fails."""

# Without a handler, the traceback of every failure that we explain would be printed too.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _Counting(Packetizer):
    received = 0

    def read_message(self) -> tuple[int, paramiko.Message]:
        message = super().read_message()
        self.received += 1
        return message


class SshConnection:
    def __init__(self, route: Sequence[SshHop], check_host_key: bool, timeout_s: float) -> None:
        self.route, self.timeout_s = route, timeout_s
        self._check_host_key = check_host_key
        self._transports: list[paramiko.Transport] = []
        self._closers: list[Callable[[], object]] = []
        self._closed = False
        self._lock = threading.Lock()
        self._proxy_errors: IO[bytes] | None = None
        self._asking: threading.Thread | None = None

    def run(self, command: str) -> paramiko.Channel:
        """Connects and starts the command. After a failure, nothing is left open."""
        try:
            for hop in self.route:
                self._enter(hop)
            return self._step(self.route[-1], "starting a command", functools.partial(self._execute, command))
        except BaseException:
            self.close()
            raise

    @property
    def packets_received(self) -> int:
        packetizer = self._transports[-1].packetizer
        assert isinstance(packetizer, _Counting)
        return packetizer.received

    def ask_for_a_sign_of_life(self) -> None:
        """Does not wait: the answer shows in `packets_received`."""

        def ask() -> None:
            with contextlib.suppress(*BROKEN):
                self._transports[-1].global_request("keepalive@openssh.com")

        if self._asking is None or not self._asking.is_alive():
            self._asking = threading.Thread(target=ask, daemon=True)
            self._asking.start()

    def close(self) -> None:
        """The socket goes first, which fails every call that waits on it, in any of the nested sessions."""
        with self._lock:
            self._closed = True
            while self._closers:
                with contextlib.suppress(*BROKEN):
                    self._closers.pop(0)()

    def _enter(self, hop: SshHop) -> None:
        link = self._step(hop, "connecting", functools.partial(self._reach, hop))
        transport = paramiko.Transport(link, packetizer_class=_Counting)
        # Ours is the deadline that counts, so paramiko's must not come first.
        transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = 2 * self.timeout_s
        self._transports.append(transport)
        self._on_close(transport.close)
        self._step(hop, "the SSH greeting", functools.partial(self._identify, transport, hop))
        self._step(hop, "logging in", functools.partial(log_in, transport, hop))

    def _step(self, hop: SshHop, title: str, work: Callable[[], Result]) -> Result:
        try:
            return within(self.timeout_s, work)
        except TimeoutError:
            cause = f"{title} took more than {self.timeout_s:g} s{self._proxy_complaint()}"
        except SshProblem as problem:
            cause = str(problem)
        except (*BROKEN, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or str(error) or "the connection was closed"
            cause = f"{title} failed: {reason}{self._proxy_complaint()}"
        raise SshProblem(f"{'' if hop is self.route[-1] else 'jump host '}{hop}: {cause}")

    def _reach(self, hop: SshHop) -> socket.socket | paramiko.Channel:
        if self._transports:
            return self._transports[-1].open_channel("direct-tcpip", (hop.host, hop.port), ("127.0.0.1", 0))
        if hop.proxy_command:
            return self._start_proxy(hop.proxy_command)
        link = self._hold(_connect(hop, self.timeout_s))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return link

    def _start_proxy(self, command: str) -> socket.socket:
        """On a socket pair, because paramiko's ProxyCommand spins for ever once the command has ended."""
        ours, theirs = socket.socketpair()
        self._hold(ours)
        self._proxy_errors = errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._on_close(errors.close)
        with theirs:
            stream = theirs.fileno()
            proxy = subprocess.Popen(
                command, shell=True, stdin=stream, stdout=stream, stderr=errors, start_new_session=True
            )
        self._on_close(functools.partial(_end_proxy, proxy))
        return ours

    def _proxy_complaint(self) -> str:
        if self._proxy_errors is None:
            return ""
        lines = (
            os.pread(self._proxy_errors.fileno(), 1 << 16, 0).decode(errors="replace").strip().splitlines()
        )
        return f" (ProxyCommand said: {lines[-1]})" if lines else ""

    def _identify(self, transport: paramiko.Transport, hop: SshHop) -> None:
        known = KnownHost(hop)
        options = transport.get_security_options()
        options.key_types = known.known_first(options.key_types)
        transport.start_client()
        key = transport.get_remote_server_key()
        known.refuse_if_revoked(key)
        if self._check_host_key:
            known.require(key)

    def _execute(self, command: str) -> paramiko.Channel:
        channel = self._transports[-1].open_session()
        channel.exec_command(command)
        return channel

    def _hold(self, link: socket.socket) -> socket.socket:
        self._on_close(functools.partial(link.shutdown, socket.SHUT_RDWR))
        self._on_close(link.close)
        return link

    def _on_close(self, closer: Callable[[], object]) -> None:
        """A step that outran its deadline may still open something, which is then closed at once."""
        with self._lock:
            self._closers.append(closer)
        if self._closed:
            self.close()


def _connect(hop: SshHop, timeout_s: float) -> socket.socket:
    """A name's addresses share the time, so that one without a route leaves some for the next."""
    addresses = socket.getaddrinfo(hop.host, hop.port, type=socket.SOCK_STREAM)
    return socket.create_connection((hop.host, hop.port), timeout_s / len(addresses))


def _end_proxy(proxy: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError):
        os.killpg(proxy.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        proxy.wait(1)
