"""Logging in with keys, from files and from ssh-agent. Nothing here ever prompts."""

import contextlib
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH
from paramiko.pkey import UnknownKeyType

from tailfault.nodes.ssh.config import SshProblem
from tailfault.nodes.ssh.route import SshHop

_AGENT_PATIENCE_S = 60.0


def log_in(transport: paramiko.Transport, hop: SshHop) -> None:
    refused: list[str] = []
    unusable: list[str] = []
    with _agent_keys(hop) as held:
        for title, key in _candidates(hop, held, unusable):
            try:
                further = transport.auth_publickey(hop.user, key)
            except paramiko.BadAuthenticationType as error:
                raise SshProblem(f"it takes no keys, only {', '.join(error.allowed_types)}") from None
            except paramiko.SSHException:
                refused.append(title)
                if not transport.is_active():
                    unusable.append("then it hung up, so name the right one as `key`")
                    break
                continue
            if transport.is_authenticated():
                return
            if "publickey" not in further:
                raise SshProblem(f"besides a key it wants {', '.join(further)}, which tailfault cannot give")
    found = f"it refused {', '.join(refused)}" if refused else "there is no key to log in with"
    raise SshProblem("; ".join([found, *unusable, "set `user` and `key`, or add a key to ssh-agent"]))


def _candidates(
    hop: SshHop, held: Sequence[paramiko.PKey], unusable: list[str]
) -> Iterator[tuple[str, paramiko.PKey]]:
    """The named keys come first, because a server allows only a few tries."""
    others = {key.get_base64(): key for key in held}
    for path in hop.keys:
        if (in_agent := others.pop(_public_half(path), None)) is not None:
            yield f"{path} in ssh-agent", in_agent
        elif path.exists():
            try:
                key = paramiko.PKey.from_path(path)
            except (TypeError, paramiko.PasswordRequiredException):
                unusable.append(f"{path} has a passphrase, so it needs ssh-add")
            except (
                OSError,
                ValueError,
                UnsupportedAlgorithm,
                paramiko.SSHException,
                UnknownKeyType,
            ):
                unusable.append(f"{path} cannot be read as a private key")
            else:
                yield str(path), key
    if not hop.only_these_keys:
        for key in others.values():
            yield f"{key.fingerprint} in ssh-agent", key


def _public_half(path: Path) -> str:
    with contextlib.suppress(OSError, IndexError, ValueError):
        return (path if path.suffix == ".pub" else Path(f"{path}.pub")).read_text().split()[1]
    return ""


@contextlib.contextmanager
def _agent_keys(hop: SshHop) -> Iterator[Sequence[paramiko.PKey]]:
    """An agent that is absent or broken just has no keys."""
    with contextlib.ExitStack() as opened:
        keys: Sequence[paramiko.PKey] = ()
        with contextlib.suppress(OSError, paramiko.SSHException):
            if hop.agent is None:
                keys = opened.enter_context(contextlib.closing(paramiko.Agent())).get_keys()
            elif hop.agent != "none":
                link = opened.enter_context(socket.socket(socket.AF_UNIX))
                link.settimeout(_AGENT_PATIENCE_S)
                link.connect(hop.agent)
                agent = AgentSSH()
                agent._connect(link)  # type: ignore[attr-defined]  # paramiko's own knows only SSH_AUTH_SOCK
                keys = agent.get_keys()
        yield keys
