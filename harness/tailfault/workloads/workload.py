"""What every kind of workload has: a target, headers and a timeout, and a way to become traffic."""

import json
import re
from abc import abstractmethod
from typing import Annotated, Any, Self
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tailfault import __version__, redaction, units
from tailfault.settings import InputPath, PositiveSeconds, Settings
from tailfault.workloads.certificates import read_certificates
from tailfault.workloads.traffic import Envelope, Grid, Rates, Target, Traffic

__all__ = ["TOKEN", "Grid", "Rates", "Target", "Text", "Traffic", "Workload", "whole_number"]

TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
"""What HTTP allows in the name of a method or a header."""

DEFAULT_MAX_TOKENS = 256
CHAT_TIMEOUT_S = 120.0
"""A busy server takes half a minute over a healthy answer."""
MAX_BODY_BYTES = 64_000_000
SIMULATOR_URL = "http://simulator"

_DEFAULT_PORTS = {"http": 80, "https": 443}
_URL_PUNCTUATION = "/?%:@!$&'()*+,;=[]"


def _as_text(value: object) -> object:
    """YAML reads `X-Site: 7` as a number and `X-Debug: true` as a truth value."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_text)]


def whole_number(lowest: int, highest: int) -> BeforeValidator:
    def check(value: object) -> object:
        if isinstance(value, bool) or not isinstance(value, int) or not lowest <= value <= highest:
            raise ValueError(f'"{value}" is not a whole number from {lowest:,} to {highest:,}')
        return value

    return BeforeValidator(check)


def as_json(value: object) -> Any:
    """As JSON reads it back. Raises ValueError with a message for the user."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise ValueError(
            "holds a value that JSON has no form for, such as a date or .nan; quote it"
        ) from None


def _usable_url(url: str) -> str:
    """Its messages never repeat the URL, which may hold a secret."""
    if not url.isprintable() or " " in url:
        raise ValueError("holds a space or a line break; write a space as %20")
    if redaction.VARIABLE.search(url):
        raise ValueError("holds ${...}, which only header values may; write the URL out")
    try:
        parts = urlsplit(url)
        port = parts.port
        host = (parts.hostname or "").encode("idna")
    except ValueError:
        raise ValueError("has a malformed host or port; write one such as http://127.0.0.1:8000") from None
    if parts.scheme not in _DEFAULT_PORTS:
        raise ValueError("must start with http:// or https://")
    if "@" in parts.netloc:
        raise ValueError("holds a user name or password; use api_key_env or an Authorization header instead")
    if not host or port == 0:
        raise ValueError("has no host or port to connect to; write one such as http://127.0.0.1:8000")
    return url


def _sendable_headers(headers: dict[str, str]) -> dict[str, str]:
    for header, value in headers.items():
        if not TOKEN.fullmatch(header):
            raise ValueError("has a name with a space, a colon or a line break; write `Name: value`")
        if header.lower() in ("content-length", "transfer-encoding"):
            raise ValueError(f"{header} is worked out for each request; leave it out")
        if not value.isprintable():
            raise ValueError(f"the value of {header} holds a line break or a control code")
    return headers


def _names_a_variable(variable: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", variable):
        raise ValueError("takes the name of an environment variable, such as OPENAI_API_KEY, not the key")
    return variable


Url = Annotated[str, AfterValidator(_usable_url)]
Headers = Annotated[dict[str, Text], AfterValidator(_sendable_headers)]
Variable = Annotated[str, AfterValidator(_names_a_variable)]


class Workload(Settings):
    kind: str
    url: Url | None = Field(default=None, repr=False)
    """The server, as `http://` or `https://` with no user name or password. By default, the simulated
    server."""
    timeout: PositiveSeconds = 5.0
    """How long a request may take, from when it was due to the end of its answer, before it fails."""
    deadline: PositiveSeconds | None = None
    """An answer later than this is a deadline miss, but not a failure. It is at most `timeout`."""
    headers: Headers = Field(default={}, repr=False)
    """Extra headers, which replace the usual ones of the same names. `${NAME}` in a value is read from the
    environment."""
    api_key_env: Variable | None = None
    """The name of an environment variable, whose value is sent as `Authorization: Bearer ...`."""
    ca_file: InputPath | None = None
    """A PEM file of the only certificate authorities to trust. By default, the system's or
    `SSL_CERT_FILE`."""
    client_cert: InputPath | None = None
    """A PEM certificate to show the server, followed by any intermediates."""
    client_key: InputPath | None = None
    """The private key of `client_cert`, with no passphrase, if it is not in that file."""

    @property
    def streams(self) -> bool:
        return False

    @abstractmethod
    def rates(self, load: float) -> Rates: ...

    @abstractmethod
    def traffic(self, name: str, load: float, grid: Grid, seed: int) -> Traffic:
        """The same arguments and input files give the same traffic. Raises BadInput."""

    def call_names(self, name: str) -> list[str]:
        """What a fault's scope can call this workload, or parts of it."""
        return [name]

    def redacted(self) -> dict[str, Any]:
        """The settings as a scenario would hold them, safe to save and share."""
        saved = self.model_dump(mode="json", by_alias=True, exclude_none=True)
        if self.url:
            saved["url"] = redaction.url_without_secrets(self.url)
        saved["headers"] = {
            header: redaction.header_without_secrets(header, value) for header, value in self.headers.items()
        }
        return saved

    @property
    def _own_path(self) -> str:
        """The path in `url`, without a closing slash: empty for a bare URL."""
        return urlsplit(self.url or "").path.rstrip("/")

    def _envelope(self, name: str, method: str, path: str | None, usual: dict[str, str]) -> Envelope:
        """`path` replaces the URL's own. The user's headers replace the `usual` ones."""
        url = urlsplit(self.url or SIMULATOR_URL)
        if path is not None:
            path, _, query = path.partition("?")
            url = url._replace(path=path, query="&".join(filter(None, (url.query, query))))
        host = (url.hostname or "").encode("idna").decode()
        authority = (f"[{host}]" if ":" in host else host) + (f":{url.port}" if url.port else "")
        resource = quote((url.path or "/") + (f"?{url.query}" if url.query else ""), safe=_URL_PUNCTUATION)

        given, hidden = self._filled_headers(name)
        headers = {"Host": authority, "User-Agent": f"tailfault/{__version__}", **usual, **given}
        last_of_each = {header.lower(): f"{header}: {value}\r\n" for header, value in headers.items()}
        head = f"{method} {resource} HTTP/1.1\r\n{''.join(last_of_each.values())}".encode()

        port = url.port or _DEFAULT_PORTS[url.scheme]
        target = Target(url.scheme, host, port, redaction.url_without_secrets(url.geturl()))
        hidden += redaction.url_secrets(url.geturl()) + redaction.text_secrets(self.model_dump_json())
        certificates = read_certificates(self.ca_file, self.client_cert, self.client_key)
        return Envelope(target if self.url else None, method, head, tuple(hidden), certificates=certificates)

    def _filled_headers(self, name: str) -> tuple[dict[str, str], list[str]]:
        """The user's headers with values from the environment, and the secrets among them."""
        filled: dict[str, str] = {}
        hidden: list[str] = []
        for header, written in self.headers.items():
            pieces = redaction.VARIABLE.split(written)
            where = f"workloads.{name}.headers.{header}"
            pieces[1::2] = [redaction.from_environment(variable, where) for variable in pieces[1::2]]
            filled[header] = "".join(pieces)
            hidden += [*pieces[1::2], *redaction.header_secrets(header, filled[header])]
        if self.api_key_env:
            key = redaction.from_environment(self.api_key_env, f"workloads.{name}.api_key_env")
            filled["Authorization"] = f"Bearer {key}"
            hidden.append(key)
        return filled, hidden

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.deadline is not None and self.deadline > self.timeout:
            deadline, timeout = map(units.DURATION.format, (self.deadline, self.timeout))
            raise ValueError(f"the deadline of {deadline} is past the timeout of {timeout}; raise `timeout`")
        if self.api_key_env and any(header.lower() == "authorization" for header in self.headers):
            raise ValueError("api_key_env sets the Authorization header; give only one of the two")
        if self.client_key and not self.client_cert:
            raise ValueError("has a `client_key` without its certificate; add `client_cert`")
        if (self.ca_file or self.client_cert) and urlsplit(self.url or SIMULATOR_URL).scheme != "https":
            key = "ca_file" if self.ca_file else "client_cert"
            raise ValueError(f"`{key}` is for TLS, so it needs a `url` that starts with https://")
        return self
