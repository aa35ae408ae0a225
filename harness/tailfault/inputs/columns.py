"""Which of a trace's columns holds what: as the scenario says, or by the names that traces commonly use."""

import re
from collections.abc import Iterable

from tailfault.errors import BadInput, suggest
from tailfault.settings import Settings
from tailfault.units import TimeUnit

Role = str
"""What a column holds. A trace's roles are the fields of `Columns`."""
Layout = dict[Role, str]
"""The column that plays each role, spelled as the file spells it. There is always a time."""

_TIME = r"timestamp|time|ts|datetime|(?:arrival|start)(?:time)?|(?:arrived|created|started|sent)at|created"
_UNITS: dict[TimeUnit, str] = {
    "s": "s|secs?|seconds",
    "ms": "ms|msec|millis|milliseconds",
    "us": "us|usec|micros|microseconds",
    "ns": "ns|nsec|nanos|nanoseconds",
}
ANY_UNIT = "|".join(_UNITS.values())
_SIZE = "(?:tokens|length|len)"
_USUAL: dict[Role, str] = {
    "time": rf"(?:{_TIME})(?:utc|{ANY_UNIT})?",
    "prompt_tokens": rf"(?:input|prompt){_SIZE}|(?:context|request|numprefill)tokens",
    "output_tokens": rf"output{_SIZE}|(?:generated|response|completion|numdecode)tokens",
    "session": r"(?:session|conversation)id|session",
    "prefix_blocks": r"hashids",
}
_PUBLISHED: dict[tuple[str, str, str], str] = {
    ("timestamp", "contexttokens", "generatedtokens"): "Azure",
    ("timestamp", "requesttokens", "responsetokens"): "BurstGPT",
    ("timestamp", "inputlength", "outputlength"): "Mooncake",
}
_SHOWN_NAMES = 12


class Columns(Settings):
    """The `trace_columns` key."""

    time: str | None = None
    """The name of the column with each request's time."""
    prompt_tokens: str | None = None
    """The name of the column with the prompt's size in tokens."""
    output_tokens: str | None = None
    """The name of the column with the answer's size in tokens."""
    session: str | None = None
    """The name of the column that says which conversation a row belongs to."""
    prefix_blocks: str | None = None
    """The name of the column with the ids of the prompt's prefix blocks."""

    def matches(self, names: list[str]) -> dict[Role, list[str]]:
        """The names that could play each role, leaving out the roles that none could."""
        given = {plain_name(name) for role in _USUAL if (name := getattr(self, role))}
        found: dict[Role, list[str]] = {}
        for role, usual in _USUAL.items():
            if (wanted := getattr(self, role)) is None:
                free = (name for name in names if plain_name(name) not in given)
                found[role] = [name for name in free if re.fullmatch(usual, plain_name(name))]
            else:
                exact = [name for name in names if name == wanted]
                found[role] = exact or [name for name in names if plain_name(name) == plain_name(wanted)]
        return {role: each for role, each in found.items() if each}

    def layout(self, names: list[str], place: str) -> Layout:
        found = self.matches(names)
        for role in _USUAL:
            if (wanted := getattr(self, role)) is not None and role not in found:
                advice = suggest(wanted, some_names(names))
                raise BadInput(f'{place}: found no column named "{wanted}" for {role}; {advice}')
        if "time" not in found:
            among = f" among {', '.join(some_names(names))}" if any(names) else ""
            raise BadInput(
                f"{place}: found no time column{among}; a trace is CSV with a header, or JSON Lines, "
                "with a column such as timestamp, or one named by `trace_columns: {time: NAME}`"
            )
        for role, (name, *others) in found.items():
            if name in others:
                raise BadInput(f"{place}: there are two {name} columns; remove one")
            if others:
                raise BadInput(
                    f"{place}: both {name} and {others[0]} could be the {role} column; "
                    f"choose with `trace_columns: {{{role}: {name}}}`"
                )
        return {role: each[0] for role, each in found.items()}


def publisher(layout: Layout) -> str | None:
    """Whose public traces have these columns."""
    time, prompt, output = layout["time"], layout.get("prompt_tokens", ""), layout.get("output_tokens", "")
    return _PUBLISHED.get((plain_name(time), plain_name(prompt), plain_name(output)))


def unit_in_name(name: str) -> TimeUnit | None:
    """As in `time_ms`, `timeMs` or `Time (ms)`. The last letter of `timestamps` is no unit."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name.replace("\u00b5", "u").replace("\u03bc", "u"))
    last = words[-1].lower() if len(words) > 1 else ""
    return next((unit for unit, spellings in _UNITS.items() if re.fullmatch(spellings, last)), None)


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def some_names(names: Iterable[str]) -> list[str]:
    return [name[:40] for name in names if name][:_SHOWN_NAMES]
