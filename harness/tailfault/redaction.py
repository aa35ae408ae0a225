"""Tells secrets from ordinary settings, so that none reaches a run folder, a report or a message."""

import json
import os
import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote, unquote_plus, urlsplit

from tailfault.errors import BadInput

REMOVED = "REDACTED"
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")

_ONLY_NAMED = re.compile(rf"{VARIABLE.pattern}|\{{\{{[^{{}}]*\}}\}}")
"""A variable or a pipeline's placeholder says where a secret is, and not what."""
_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|pass|pwd|sig|credential|session|jwt|^code$", re.I)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NAMES_A_CREDENTIAL = re.compile(
    r"(auth|authori[sz]ation|authentication|keys?|token|secrets?|cookies?|pass|passw(or)?ds?|passcode"
    r"|passphrase|pwd|sig|signature|credentials?|session|sessionid|jwt)\b|^code$"
)
_NAMES_A_QUANTITY = re.compile(r"\b(max|min|num|count|limit|budget|length|size|timeout|ttl|token ids?)\b")
_SCHEME = re.compile(r"(?:bearer|basic|token|api-?key)\s+", re.I)
_URL = re.compile(r"""(?<!ssh)://(?:\{\{[^{}]*\}\}|[^\s\0"<>\\])+""")
"""From its scheme's end. An SSH address names a user, and has no place for a secret."""
_LOGIN = re.compile(r"(?<=://)(?:[^/?#:]*:)?(?P<value>[^/?#]+)(?=@)")
_PARAMETER = re.compile(r"(?<=[?&#;])(?P<name>[^=?&#;]+)=(?P<value>[^&#]*[^&#'),])")
_FROM_A_SHELL = re.compile(r"\$[A-Z_][A-Z0-9_]*|\$\(.*")
_MOST_NESTED_URLS = 4
_SECRET_WORD = r"[\w-]{0,40}(?:auth|key|token(?!s|izer)|secret|cookie|pass|pwd|credential|jwt)[\w-]{0,40}"
_IN_A_COMMAND = re.compile(
    rf"(?P<name>(?:bearer|basic) +|{_SECRET_WORD}(?:=|: *(?:bearer +|basic +)?)"
    r"|(?:-u|--user)[ =\0]?[^:\s\0]+:|sshpass[ \0]-p[ \0]?|(?:mysql|mariadb)\w*[ \0](?:[^;&|]*?[ \0])?-p"
    rf"|--{_SECRET_WORD}[ \0]|://[^/:@\s\0]+:(?=[^/\s\0]+@))"
    r"""(?!["']?\$|-|(?:yes|no|accept-new)(?![^\s\0]))(?:"[^"\0]*"|'[^'\0]*'|[^\s\0@&;"']+)""",
    re.I,
)


def from_environment(variable: str, where: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not value:
        raise BadInput(f"{where}: the environment variable {variable} is not set; export it first")
    if not value.isprintable():
        raise BadInput(f"{where}: the environment variable {variable} holds a line break or a control code")
    return value


def header_secrets(name: str, value: str) -> list[str]:
    """The parts of a header's value that a server might echo, if it is a secret one."""
    if not (_SECRET_NAME.search(name) or _SCHEME.match(value)):
        return []
    credential = _SCHEME.sub("", value)
    cookies = [pair.partition("=")[2] for pair in value.split(";")] if name.lower() == "cookie" else []
    return [credential, *cookies]


def header_without_secrets(name: str, value: str) -> str:
    """`Bearer ${TOKEN}` only names its secret, so it stays."""
    parts = header_secrets(name, value)
    is_secret = any(map(_is_spelled_out, parts[1:] if "=" in value and parts[1:] else parts))
    return REMOVED if is_secret else text_without_secrets(value)


def _is_spelled_out(text: str) -> bool:
    return bool(_ONLY_NAMED.sub("", text).strip())


def url_secrets(url: str, depth: int = 0) -> list[str]:
    """Its password and its secret parameters, as written and decoded. A path alone will do for a URL."""
    found = [url[start:end] for start, end in _secret_spans(url, depth)]
    if depth < _MOST_NESTED_URLS:
        found += [inner for value in found for inner in _secrets_within(value, depth)]
    return list(dict.fromkeys([*found, *map(unquote, found), *map(unquote_plus, found)]))


def url_without_secrets(url: str) -> str:
    """Also without its fragment, which is never sent."""
    return _with_spans_removed(urlsplit(url)._replace(fragment="").geturl())


def text_secrets(text: str) -> list[str]:
    """Those of each URL in it."""
    return [secret for url in _URL.findall(text) for secret in url_secrets(url)]


def text_without_secrets(text: str) -> str:
    return _URL.sub(lambda url: _with_spans_removed(url[0]), text)


def _with_spans_removed(url: str) -> str:
    for start, end in reversed(_secret_spans(url, 0)):
        url = url[:start] + REMOVED + url[end:]
    return url


def _secret_spans(url: str, depth: int) -> list[tuple[int, int]]:
    """A login with no password is a token. A parameter is also secret if it is a URL that holds one."""
    address = re.split(r"[?#]", url, maxsplit=1)[0]
    found = list(_LOGIN.finditer(address))
    for each in _PARAMETER.finditer(url, found[-1].end() if found else 0):
        is_named = _SECRET_NAME.search(unquote_plus(each["name"]))
        if is_named or (depth < _MOST_NESTED_URLS and _secrets_within(each["value"], depth)):
            found.append(each)
    return [
        each.span("value")
        for each in found
        if _is_spelled_out(each["value"]) and not _FROM_A_SHELL.fullmatch(each["value"])
    ]


def _secrets_within(value: str, depth: int) -> list[str]:
    return url_secrets(unquote(value), depth + 1)


def command_without_secrets(words: Sequence[str]) -> list[str]:
    """Hides `TOKEN=x`, `--password x`, `Bearer x` and a URL's password, within a word or across two."""
    line = text_without_secrets(_IN_A_COMMAND.sub(rf"\g<name>{REMOVED}", "\0".join(words)))
    return line.split("\0") if words else []


def output_without_secrets(output: str, words: Sequence[str]) -> str:
    """What a command wrote, without the secrets among its own words, nor anything that looks like one."""
    own = (found[0][len(found["name"]) :].strip("\"'") for found in _IN_A_COMMAND.finditer("\0".join(words)))
    for secret in sorted(filter(None, own), key=len, reverse=True):
        output = output.replace(secret, REMOVED)
    return command_without_secrets([output])[0]


def with_variables(value: Any, where: str, taken: list[str]) -> Any:
    """JSON or text with each `${NAME}` in capitals filled from the environment, and added to `taken`."""

    def fill(found: re.Match[str]) -> str:
        if not found[1].isupper():
            return found[0]
        taken.append(from_environment(found[1], where))
        return taken[-1]

    if isinstance(value, dict):
        return {key: with_variables(item, where, taken) for key, item in value.items()}
    if isinstance(value, list):
        return [with_variables(item, where, taken) for item in value]
    return VARIABLE.sub(fill, value) if isinstance(value, str) else value


def json_without_secrets(value: Any) -> Any:
    return _with_secrets_replaced(value, lambda _: REMOVED, text_without_secrets)


def json_secrets(value: Any) -> list[str]:
    """As a server would echo them."""
    found: list[str] = []
    _with_secrets_replaced(value, found.append, lambda text: found.extend(text_secrets(text)))
    return found


def _with_secrets_replaced(
    value: Any, replace: Callable[[str], object], search: Callable[[str], object], keys: tuple[str, ...] = ()
) -> Any:
    """`keys` lead from the document's root to the value. Any one of them can make it secret.

    A secret goes through `replace`, and any other text through `search`.
    """
    if isinstance(value, dict):
        return {
            key: _with_secrets_replaced(item, replace, search, (*keys, key)) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_with_secrets_replaced(item, replace, search, keys) for item in value]
    if isinstance(value, str):
        is_secret = _is_spelled_out(value) and any(map(_SECRET_NAME.search, keys))
        return replace(value) if is_secret else search(value)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return replace(json.dumps(value)) if is_number and any(map(_holds_secret_numbers, keys)) else value


def _holds_secret_numbers(key: str) -> bool:
    """Stricter than for text, since `max_tokens`, `eos_token_id` and `sigma` are settings."""
    words = " ".join(_WORD.findall(key)).lower()
    return bool(_NAMES_A_CREDENTIAL.search(words)) and not _NAMES_A_QUANTITY.search(words)
