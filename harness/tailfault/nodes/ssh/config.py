"""What ssh_config says of a host. paramiko parses it, once the parts that it would misread are rewritten."""

import getpass
import glob
import re
import shlex
import socket
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import paramiko

from tailfault.nodes.ssh.settings import SshDestination

_SYSTEM = Path("/etc/ssh")
_SETTING = re.compile(r"(\w+)(?:\s*=\s*|\s+)(.+)")
_TRAILING_COMMENT = re.compile(r'\s+#[^"]*$')
_DEEPEST_INCLUDE = 16
_ALWAYS, _NEVER = "Host *", "Host !*"
_BARE_CRITERIA = ("all", "canonical", "final")
_KNOWN_CRITERIA = (*_BARE_CRITERIA, "exec", "host", "originalhost", "user", "localuser")
_CHOOSING_THE_MACHINE = ("hostname", "port", "proxyjump", "proxycommand")


class SshProblem(Exception):
    """Why a host cannot be used, and what to do about it."""


def options_for(destination: SshDestination, config: Path | None) -> dict[str, Any]:
    """Keys are in lower case. As with `ssh -F`, a given file replaces both the user's and the system's."""
    personal = Path.home() / ".ssh"
    files = (
        [(config, personal)]
        if config
        else [(file, file.parent) for file in (personal / "config", _SYSTEM / "ssh_config") if file.exists()]
    )
    try:
        reading = _Reading(destination, unknown_holds=True)
        options = reading.options(files)
        if reading.unknown:
            otherwise = _Reading(destination, unknown_holds=False).options(files)
            if any(options.get(keyword) != otherwise.get(keyword) for keyword in _CHOOSING_THE_MACHINE):
                raise SshProblem(
                    f"the way there depends on {' or '.join(reading.unknown)}, which tailfault cannot judge;"
                    f" name a `config` without it, or use exec: [ssh, {destination.host}]"
                )
        return options
    except OSError as error:
        raise SshProblem(f"cannot read {error.filename}: {error.strerror}") from error
    except (paramiko.SSHException, ValueError, KeyError) as error:
        raise SshProblem(f"cannot use {config or personal / 'config'}: {error}") from error


@dataclass
class _Reading:
    """The files as one list of lines, because paramiko follows no `Include`."""

    destination: SshDestination
    unknown_holds: bool
    """What to make of a Match criterion that paramiko doesn't know, such as `localnetwork`."""
    unknown: list[str] = field(default_factory=list)
    """Each such criterion, with its place."""
    _lines: list[str] = field(default_factory=list)

    def options(self, files: Sequence[tuple[Path, Path]]) -> dict[str, Any]:
        """Each file comes with the folder in which its includes are looked for."""
        # The first value of a setting wins, so what the scenario says goes on top.
        given = {"User": self.destination.user, "Port": self.destination.port}
        self._lines += [f"{keyword} {value}" for keyword, value in given.items() if value]
        for file, base in files:
            self._append(file, base, depth=0)
        options = self._so_far()
        if "canonicaldomains" in options and options["hostname"] == self.destination.host:
            return self._look_up(*self._lines)
        return options

    def _append(self, file: Path, base: Path, depth: int) -> None:
        """An included file counts only if the block around it does, and that block goes on after it."""
        if depth > _DEEPEST_INCLUDE:
            raise SshProblem(f"{file} includes itself")
        block = _ALWAYS
        self._lines.append(block)
        for place, keyword, value in _settings(file):
            if keyword in ("host", "match"):
                block = f"Host {value}" if keyword == "host" else self._match(value, place)
                self._lines.append(block)
            elif keyword != "include":
                self._lines.append(f"{keyword} {value}")
            elif "applies" in self._so_far("applies yes"):
                for pattern in shlex.split(value):
                    for included in sorted(glob.glob(str(base / Path(pattern).expanduser()))):  # noqa: PTH207
                        self._append(Path(included), base, depth + 1)
                self._lines.append(block)

    def _match(self, written: str, place: str) -> str:
        """paramiko refuses `final all`, and takes `Host` with a capital, like any unknown word, for true."""
        words = iter(shlex.split(written))
        kept: list[str] = []
        for word in words:
            criterion, equals, argument = word.partition("=")
            criterion = criterion.lower()
            name = criterion.removeprefix("!")
            arguments = [] if name in _BARE_CRITERIA else [argument if equals else next(words, "")]
            if arguments == [""]:
                raise SshProblem(f"{place}: Match {name} needs a value")
            if name not in _KNOWN_CRITERIA:
                self.unknown.append(f"`Match {name}` at {place}")
                if not self.unknown_holds:
                    return _NEVER
            elif name == "exec":
                if self._succeeds(arguments[0], _opening(kept)) != (criterion == name):
                    return _NEVER
            elif criterion == "!all":
                return _NEVER
            elif name != "all":
                kept += [criterion, *arguments]
        return _opening(kept)

    def _succeeds(self, command: str, provided: str) -> bool:
        """paramiko would run it at every look-up, and feed it our own input."""
        options = self._so_far(provided, "applies yes")
        if "applies" not in options:
            return False
        machine, user = socket.gethostname(), getpass.getuser()
        tokens = {
            "%%": "%",
            "%d": str(Path.home()),
            "%h": options["hostname"],
            "%L": machine.partition(".")[0],
            "%l": machine,
            "%n": self.destination.host,
            "%p": options.get("port", "22"),
            "%r": options.get("user", user),
            "%u": user,
        }
        expanded = re.sub("%.", lambda token: tokens.get(token[0], token[0]), command)
        nothing = subprocess.DEVNULL
        return subprocess.call(expanded, shell=True, stdin=nothing, stdout=nothing) == 0

    def _so_far(self, *more: str) -> dict[str, Any]:
        """In canonicalising, paramiko forgets HostName, and fails if there are no domains."""
        return self._look_up("CanonicalizeHostname no", *self._lines, *more)

    def _look_up(self, *lines: str) -> dict[str, Any]:
        return dict(paramiko.SSHConfig.from_text("\n".join(lines)).lookup(self.destination.host))


def _opening(criteria: Sequence[str]) -> str:
    return f"Match {shlex.join(criteria)}" if criteria else _ALWAYS


def _settings(file: Path) -> Iterator[tuple[str, str, str]]:
    """The place, keyword and value of each."""
    for number, line in enumerate(map(str.strip, file.read_text(errors="replace").splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        if not (found := _SETTING.fullmatch(line)):
            raise SshProblem(f"{file}:{number} is not a keyword and a value")
        keyword = found[1].lower()
        value = found[2] if keyword == "proxycommand" else _TRAILING_COMMENT.sub("", found[2])
        yield f"{file}:{number}", keyword, value
