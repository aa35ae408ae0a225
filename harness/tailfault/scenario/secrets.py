"""Secrets that were left out of a scenario when it was saved, and the variables that put them back."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

from tailfault.inputs.yaml import Document, Keys
from tailfault.redaction import REMOVED, json_secrets, text_secrets

_BODIES = ("body", "extra_body", "expect_body")
_COLLECTIONS = ("headers", "start", "stop", "exec")


def with_texts(value: Any, change: Callable[[Keys, str], str], keys: Keys = ()) -> Any:
    """Plain data, with each text in it replaced by what `change` makes of it and of the keys to it."""
    if isinstance(value, dict):
        return {key: with_texts(item, change, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change, (*keys, place)) for place, item in enumerate(value)]
    return change(keys, value) if isinstance(value, str) else value


def left_out(data: Any) -> dict[Keys, str]:
    """The environment variable for each setting that lacks its secret."""
    found: dict[Keys, str] = {}

    def note(keys: Keys, text: str) -> str:
        if REMOVED in text and (_can_hold_a_secret(keys) or REMOVED in text_secrets(text)):
            variable = re.sub(r"[^A-Z0-9]+", "_", "_".join(map(str, ("tailfault", *keys))).upper())
            while variable in found.values():  # names may differ only in their punctuation
                variable += "_"
            found[keys] = variable
        return text

    with_texts(data, note)
    return found


def with_secrets(document: Document) -> tuple[Document, list[str]]:
    """With those that the environment has, and a complaint for each that it lacks."""
    variables = left_out(document.data)
    missing = [
        document.complaint(f"its secret was left out; export the whole value as {variable}", *keys)
        for keys, variable in variables.items()
        if not os.environ.get(variable)
    ]
    filled = with_texts(document.data, lambda keys, text: os.environ.get(variables.get(keys, "")) or text)
    return replace(document, data=filled), missing


def _can_hold_a_secret(keys: Keys) -> bool:
    """Elsewhere, as in a prompt outside its URLs, the word is the user's own."""
    body = next((place for place, key in enumerate(keys) if place > 1 and key in _BODIES), None)
    if body is None:
        return keys[-1] in ("url", "path") or (len(keys) > 2 and keys[-2] in _COLLECTIONS)
    inner: Any = REMOVED
    return bool(json_secrets(reduce(lambda item, key: {str(key): item}, reversed(keys[body + 1 :]), inner)))
