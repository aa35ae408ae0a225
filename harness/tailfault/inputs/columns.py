"""Decides which of a table's columns holds what, by the names that people and tools give them."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from tailfault.errors import BadInput, suggest
from tailfault.units import TimeUnit

Role = str
"""What a column holds, such as "time" or "latency"."""
Layout = dict[Role, str]
"""The column that plays each role, spelled as the file spells it. There is always a time."""

_UNITS: dict[TimeUnit, str] = {
    "s": "s|secs?|seconds",
    "ms": "ms|msec|millis|milliseconds",
    "us": "us|usec|micros|microseconds",
    "ns": "ns|nsec|nanos|nanoseconds",
}
ANY_UNIT = "|".join(_UNITS.values())

# Parts of patterns: a name's unit, if any; what may follow the word for a moment; and any name for a start.
UNIT = f"(?:in)?(?:{ANY_UNIT})?"
CLOCK = f"(?:time|timestamp|ts|at|date)?(?:utc|iso|epoch|unix)?{UNIT}"
START = f"(?:start|started|begin|began){CLOCK}"
_SHOWN_NAMES = 12


@dataclass(frozen=True)
class Naming:
    """The names that one kind of table gives its columns. A subclass may word the refusals for its kind."""

    roles: Mapping[Role, tuple[str, ...]]
    """Each role's patterns, the likeliest first. They meet names in lower case and without punctuation."""
    needed: Mapping[Role, str] = field(default_factory=dict)
    """The roles without which a file is refused, each with its usual name."""
    advice: str = ""
    signs: Mapping[str, str] = field(default_factory=dict)
    """Kinds of which a file may have many. Each column that is left and fits one has the role "KIND NAME"."""
    chosen: Mapping[Role, str] = field(default_factory=dict)
    """The names that the user gave, which play those roles and no other."""

    def matches(self, names: list[str]) -> dict[Role, list[str]]:
        """The names that could play each role, leaving out the roles that none could."""
        found = {role: fitting for role in self.roles if (fitting := self._fitting(role, names))}
        taken = {name for each in found.values() for name in each}
        for name in (name for name in names if name not in taken):
            if kinds := [kind for kind, each in self.signs.items() if re.fullmatch(each, plain_name(name))]:
                found[f"{kinds[0]} {name}"] = [name]
        return found

    def fits(self, names: list[str]) -> bool:
        return self.needed.keys() <= self.matches(names).keys()

    def layout(self, names: list[str], place: str) -> Layout:
        """Raises BadInput unless there is one column for each needed role, and at most one for any other."""
        found = self.matches(names)
        if problem := self._missing(found, names):
            raise BadInput(f"{place}: {problem}")
        for role, rivals in found.items():
            if len(rivals) > 1:
                raise BadInput(f"{place}: {self._ambiguous(role, rivals)}")
        return {role: each[0] for role, each in found.items()}

    def _fitting(self, role: Role, names: list[str]) -> list[str]:
        if (wanted := self.chosen.get(role)) is not None:
            exact = [name for name in names if name == wanted]
            return exact or [name for name in names if plain_name(name) == plain_name(wanted)]
        reserved = {plain_name(name) for name in self.chosen.values()}
        free = [(name, plain) for name in names if (plain := plain_name(name)) not in reserved]
        for pattern in self.roles[role]:
            if fitting := [name for name, plain in free if re.fullmatch(pattern, plain)]:
                return fitting
        return []

    def _missing(self, found: Collection[Role], names: list[str]) -> str | None:
        for role, wanted in self.chosen.items():
            if role not in found:
                return f'found no column named "{wanted}" for {role}; {suggest(wanted, some_names(names))}'
        for role, usual in self.needed.items():
            if role not in found:
                among = f" among {', '.join(some_names(names))}" if any(names) else ""
                return f"found no {usual} column{among}; {self.advice}"
        return None

    def _ambiguous(self, role: Role, rivals: list[str]) -> str:
        what = self.needed.get(role, role)
        return f"both {rivals[0]} and {rivals[1]} could be the {what} column; remove one"


def exactly(**names: str) -> dict[Role, tuple[str, ...]]:
    """The roles of a table that has one name for each."""
    return {role: (plain_name(name),) for role, name in names.items()}


def kind_of(role: Role) -> str:
    """For a role that comes of `Naming.signs`, its kind; for any other, itself."""
    return role.partition(" ")[0]


def unit_in_name(name: str) -> TimeUnit | None:
    """As in `time_ms`, `timeMs` or `Time (ms)`. The last letter of `timestamps` is no unit."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name.replace("\u00b5", "u").replace("\u03bc", "u"))
    last = words[-1].lower() if len(words) > 1 else ""
    return next((unit for unit, spellings in _UNITS.items() if re.fullmatch(spellings, last)), None)


def plain_name(name: str) -> str:
    """As patterns meet it: `Latency (ms)` is `latencyms`."""
    return re.sub(r"[\W_]", "", name).lower()


def name_key(name: str) -> str:
    """Equal for names that differ only in letter case, or in how their letters are encoded."""
    return unicodedata.normalize("NFKC", name).casefold()


def some_names(names: Iterable[str]) -> list[str]:
    return [name[:40] for name in names if name][:_SHOWN_NAMES]
