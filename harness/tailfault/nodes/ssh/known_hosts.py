"""Whether a host is who it says. paramiko's reader fails on `@` markers, and knows no wildcards."""

import base64
import hmac
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import paramiko

from tailfault.nodes.ssh.config import SshProblem
from tailfault.nodes.ssh.route import SshHop


@dataclass(frozen=True)
class _Entry:
    file: Path
    line: int
    marker: str
    hosts: str
    kind: str
    key: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def is_for(self, name: str) -> bool:
        if self.hosts.startswith("|1|"):
            return _is_hash_of(name, self.hosts)
        matching = [each for each in self.hosts.lower().split(",") if _matches(name, each.removeprefix("!"))]
        return bool(matching) and not any(each.startswith("!") for each in matching)


class KnownHost:
    """What the files say of one host. They are only ever read."""

    def __init__(self, hop: SshHop) -> None:
        self._hop = hop
        with_port = hop.host if hop.port == 22 else f"[{hop.host}]:{hop.port}"
        self._name = (hop.host_key_alias or with_port).lower()
        everything = [entry for file in hop.known_hosts for entry in _read(file)]
        entries = [entry for entry in everything if entry.is_for(self._name)]
        self._keys = [entry for entry in entries if not entry.marker]
        self._has_authority = any(entry.marker == "@cert-authority" for entry in entries)
        self._revoked = [entry for entry in everything if entry.marker == "@revoked"]

    def known_first(self, algorithms: Sequence[str]) -> list[str]:
        """A host has a key of each kind, and shows the first that we ask for."""
        kinds = {entry.kind for entry in self._keys}
        return sorted(algorithms, key=lambda name: ("ssh-rsa" if "rsa" in name else name) not in kinds)

    def refuse_if_revoked(self, key: paramiko.PKey) -> None:
        for entry in self._revoked:
            if entry.key == key.get_base64():
                raise SshProblem(f"its host key {key.fingerprint} is revoked by {entry}; it needs a new one")

    def require(self, key: paramiko.PKey) -> None:
        if any(entry.key == key.get_base64() for entry in self._keys):
            return
        if self._keys:
            entry = self._keys[0]
            forget = shlex.join(["ssh-keygen", "-f", str(entry.file), "-R", self._name])
            raise SshProblem(
                f"its host key has changed: it shows {key.fingerprint}, and {entry} has another. Someone may"
                f" be intercepting the connection. If you expect this, run `{forget}` and add the new key"
            )
        file = self._hop.known_hosts[0] if self._hop.known_hosts else "a known_hosts file"
        authority = " (tailfault cannot check certificates, so @cert-authority does not count)"
        raise SshProblem(
            f"its host key is unknown{authority if self._has_authority else ''}. If {key.fingerprint} is"
            f" the right fingerprint, add this line to {file}:\n"
            f"{self._name} {key.get_name()} {key.get_base64()}"
        )


def _read(file: Path) -> Iterator[_Entry]:
    try:
        lines = file.read_text(errors="replace").splitlines()
    except FileNotFoundError:
        return
    except OSError as error:
        raise SshProblem(f"cannot read {file}: {error.strerror}") from error
    for number, line in enumerate(lines, 1):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#"):
            yield _Entry(file, number, marker, *words[:3])


def _matches(name: str, pattern: str) -> bool:
    """Not fnmatch, because the brackets of `[host]:port` stand for themselves."""
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name))


def _is_hash_of(name: str, hashed: str) -> bool:
    try:
        salt, digest = map(base64.b64decode, hashed.split("|")[2:])
    except ValueError:
        return False
    return hmac.digest(salt, name.encode(), "sha1") == digest
