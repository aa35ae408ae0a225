"""Keeps a locustfile's secrets out of what we report. No scenario names them, so we learn them here."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from tailfault.loadgen.protocols.judgement import presentable
from tailfault.redaction import header_secrets, json_secrets, url_secrets

_QUERY = re.compile(r"\?[^\s'\")]+")
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
_MOST_REMEMBERED = 200
# A shorter value, as in TOKENIZERS_PARALLELISM=false, is a setting.
_SHORTEST_VARIABLE = 6


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._lasting = set(secrets)
        self._recent: dict[str, None] = {}
        self.read_environment()

    def read_environment(self) -> None:
        """A path, as in PWD or SSH_AUTH_SOCK, is no secret, and errors are placed by their paths."""
        for name, value in os.environ.items():
            if len(value) >= _SHORTEST_VARIABLE and not (value[0] == "/" and os.access(value, os.F_OK)):
                self._lasting.update(header_secrets(name, value.strip()))

    def read_call(self, session: object, url: object, options: Mapping[str, Any]) -> None:
        """What is cheap enough to read of every request."""
        for fields in (getattr(session, "headers", None), options.get("headers"), options.get("params")):
            self._remember(_secrets_among(fields))
        for auth in (getattr(session, "auth", None), options.get("auth")):
            if isinstance(auth, tuple):
                self._remember(part for part in auth[1:] if isinstance(part, str))
        if isinstance(url, str) and "?" in url:
            with suppress(ValueError):
                self._remember(url_secrets(url))

    def read_failure(self, options: Mapping[str, Any], response: object) -> None:
        """The body, and the headers as they were sent, with what the client added to them."""
        self._remember(_secrets_among(options.get("data")))
        self._remember(_secrets_among(getattr(getattr(response, "request", None), "headers", None)))
        with suppress(TypeError):  # a key that is not text
            self._remember(json_secrets(options.get("json")))

    def safe(self, message: str) -> str:
        """A client's errors quote its URLs, where a key may go by any name."""
        plain = _CREDENTIALS.sub("", _QUERY.sub("?REDACTED", message))
        return presentable(plain, self._lasting.union(self._recent))

    def _remember(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self._recent.pop(secret, None)
            self._recent[secret] = None
            if len(self._recent) > _MOST_REMEMBERED:
                del self._recent[next(iter(self._recent))]


def _secrets_among(fields: Any) -> Iterator[str]:
    for name, value in fields.items() if hasattr(fields, "items") else ():
        if isinstance(name, str) and isinstance(value, str):
            yield from header_secrets(name, value)
