"""How a scenario names an SSH host. It is saved with every run, so it holds paths to keys and no secret."""

import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import (
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from tailfault.settings import InputPath, PositiveSeconds, Settings

_USER = r"\w[\w.@\\-]*\$?"
_DESTINATION = re.compile(
    rf"(?:ssh://)?(?:(?P<user>{_USER})@)?"
    r"(?:(?:(?P<name>\w[\w.+-]*)|\[(?P<bracketed>[\w:][\w:.%-]*)\])(?::(?P<port>\d+))?"
    r"|(?P<ipv6>[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(?:%[\w.-]+)?))"
)


class SshDestination(NamedTuple):
    host: str
    user: str | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "SshDestination":
        """The message leaves the text out, in case it holds a password."""
        found = _DESTINATION.fullmatch(text.strip())
        if not found:
            raise ValueError("must be [user@]host[:port], or a Host of your ssh_config")
        port = int(found["port"]) if found["port"] else None
        if port is not None and not 0 < port < 65536:
            raise ValueError(f"{port} is no port; use 1 to 65535")
        return cls(found["name"] or found["bracketed"] or found["ipv6"], found["user"], port)


def _trusted_once_saved(value: Any, check: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    """A crashed run's note of its nodes must stay readable, even if a key has been moved since."""
    return Path(value) if info.mode == "json" and Path(value).is_absolute() else check(value)


_SavedPath = Annotated[InputPath, WrapValidator(_trusted_once_saved)]


class SshSettings(Settings):
    """What is set here overrides ssh_config. A bare string is the `host`."""

    host: str
    """`[user@]host[:port]`, or a `Host` of your ssh_config. An IPv6 address with a port goes in brackets."""
    user: str | None = None
    """The user to log in as. By default ssh_config's, or else your own name."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """The port to connect to. By default ssh_config's, or else 22."""
    key: _SavedPath | None = None
    """A private key file to try first. Then come ssh_config's keys or `~/.ssh/id_*`, and then ssh-agent's."""
    config: _SavedPath | None = None
    """A file to read in place of `~/.ssh/config` and `/etc/ssh/ssh_config`."""
    known_hosts: _SavedPath | None = None
    """A file of host keys to read in place of the usual ones."""
    jump: str | None = None
    """Jump hosts as `ssh -J` takes them, or `none`. By default, ssh_config's."""
    sudo: bool = True
    """Whether the agent runs through `sudo -n` when the user is not root."""
    check_host_key: bool = True
    """`false` accepts any host key that is not revoked."""
    timeout: PositiveSeconds = 15.0
    """The limit on each step of connecting, and on silence from the host afterwards."""

    @model_validator(mode="before")
    @classmethod
    def _may_be_just_the_host(cls, given: Any) -> Any:
        if isinstance(given, dict) and {"password", "passphrase"} & set(given):
            raise ValueError(
                "takes no password, since settings are saved with the run; use a key or ssh-agent"
            )
        return {"host": given} if isinstance(given, str) else given

    @field_validator("host")
    @classmethod
    def _is_a_destination(cls, host: str) -> str:
        SshDestination.parse(host)
        return host

    @field_validator("user")
    @classmethod
    def _is_a_user(cls, user: str | None) -> str | None:
        if user is not None and not re.fullmatch(_USER, user):
            raise ValueError(f'"{user}" is no user name')
        return user

    @field_validator("jump")
    @classmethod
    def _is_a_chain(cls, jump: str | None) -> str | None:
        for hop in () if jump is None else jump.split(","):
            SshDestination.parse(hop)
        return jump

    @property
    def destination(self) -> SshDestination:
        host, user, port = SshDestination.parse(self.host)
        return SshDestination(host, self.user or user, self.port or port)
