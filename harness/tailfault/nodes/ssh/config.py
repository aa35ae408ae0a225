"""What ssh_config says of a host. paramiko parses it, once we have followed `Include`, which it doesn't."""

import glob
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paramiko

from tailfault.nodes.ssh.settings import Destination

_SYSTEM = Path("/etc/ssh")
_SETTING = re.compile(r"(\w+)(?:\s*=\s*|\s+)(.+)")
_TRAILING_COMMENT = re.compile(r'\s+#[^"]*$')
_DEEPEST_INCLUDE = 16


class SshProblem(Exception):
    """Why a host cannot be used, and what to do about it."""


def options_for(destination: Destination, config: Path | None) -> dict[str, Any]:
    """Keys are in lower case. As with `ssh -F`, a given file replaces both the user's and the system's."""
    personal = Path.home() / ".ssh"
    files = (
        [(config, personal)]
        if config
        else [(personal / "config", personal), (_SYSTEM / "ssh_config", _SYSTEM)]
    )
    # The first value of a setting wins, so what the scenario says goes on top.
    given = {"User": destination.user, "Port": destination.port}
    lines = [f"{keyword} {value}" for keyword, value in given.items() if value]
    try:
        for file, base in files:
            if config or file.exists():
                lines.append("Host *")
                _append(lines, file, base, destination.host, depth=0)
        return _look_up(lines, destination.host)
    except OSError as error:
        raise SshProblem(f"cannot read {error.filename}: {error.strerror}") from error
    except (paramiko.SSHException, ValueError, KeyError) as error:
        raise SshProblem(f"cannot use {files[0][0]}: {error}") from error


def _append(lines: list[str], file: Path, base: Path, host: str, depth: int) -> None:
    """An included file counts only if the block around it does, and that block goes on after it."""
    if depth > _DEEPEST_INCLUDE:
        raise SshProblem(f"{file} includes itself")
    block = "Host *"
    for keyword, value in _settings(file):
        if keyword != "include":
            lines.append(f"{keyword} {value}")
            block = lines[-1] if keyword in ("host", "match") else block
        elif "applies" in _look_up([*lines, "applies yes"], host):
            for pattern in shlex.split(value):
                for included in sorted(glob.glob(str(base / Path(pattern).expanduser()))):  # noqa: PTH207
                    lines.append("Host *")
                    _append(lines, Path(included), base, host, depth + 1)
            lines.append(block)


def _settings(file: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(map(str.strip, file.read_text(errors="replace").splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        if not (found := _SETTING.fullmatch(line)):
            raise SshProblem(f"{file}:{number} is not a keyword and a value")
        keyword = found[1].lower()
        yield keyword, found[2] if keyword == "proxycommand" else _TRAILING_COMMENT.sub("", found[2])


def _look_up(lines: list[str], host: str) -> dict[str, Any]:
    return dict(paramiko.SSHConfig.from_text("\n".join(lines)).lookup(host))
