"""The fields that workloads' settings share: text, whole numbers, JSON, URLs, headers and `expect_body`."""

import json
import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from tailfault import redaction
from tailfault.settings import ONE_OR_MORE, SettingError, Settings

TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
"""What HTTP allows in the name of a method or a header."""

DEFAULT_PORTS = {"http": 80, "https": 443}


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
    if parts.scheme not in DEFAULT_PORTS:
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


def _is_a_field(path: str) -> str:
    if not all(path.split(".")):
        raise ValueError(f'"{path}" names no field; join keys and positions with dots, as in hits.0.id')
    return path


FieldPath = Annotated[Text, AfterValidator(_is_a_field)]


class ExpectBody(Settings):
    """What an answer must hold, besides an expected status."""

    has: Annotated[tuple[FieldPath, ...], ONE_OR_MORE] | None = None
    """The answer must be JSON in which this field, or each of a list, is present and not null. Dots join keys
    and positions, as in `hits.0.id`."""
    equals: dict[FieldPath, Annotated[Any, AfterValidator(as_json)]] | None = Field(default=None, repr=False)
    """The answer must be JSON in which each of these fields has the given value. Naming `error` or `errors`
    here replaces the usual check on them."""
    contains: Annotated[str, StringConstraints(min_length=1)] | None = None
    """The answer must hold this text, in UTF-8."""
    ignore: bool | None = None
    """`true` lets the status alone decide, as for a server whose good answer is an empty 200 typed as
    JSON."""

    @property
    def names_content(self) -> bool:
        return bool(self.has or self.equals or self.contains)

    @model_validator(mode="after")
    def _reads_or_ignores(self) -> Self:
        if self.ignore and self.names_content:
            raise SettingError("leaves the body unread, so it takes no other key beside it", "ignore")
        return self
