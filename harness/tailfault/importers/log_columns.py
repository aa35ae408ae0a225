"""Which columns of a request log or a fault list hold what, by the names that people and tools give them."""

import re
from dataclasses import dataclass, field

from tailfault.errors import BadInput
from tailfault.inputs.columns import ANY_UNIT, Layout, Role, plain_name, some_names

_UNIT = f"(?:in)?(?:{ANY_UNIT})?"
_CLOCK = f"(?:time|timestamp|ts|at|date)?(?:utc|iso|epoch|unix)?{_UNIT}"
_START = f"(?:start|started|begin|began){_CLOCK}"
_WHOSE = "(?:http|grpc|api|req|request|resp|response|client|server|conn|connection|stream)?"
_TROUBLE = "(?:err|errors?|errno|exception|fail|failure)"
_ASPECT = (
    "(?:code|status|type|kind|class|name|reason|cause|message|msg|text|string|details?|description|info)"
)


@dataclass(frozen=True)
class Naming:
    """Each role's patterns, the likeliest first. They meet names in lower case and without punctuation."""

    roles: dict[Role, tuple[str, ...]]
    needed: dict[Role, str]
    """The roles without which a file is refused, each with its usual name."""
    advice: str
    signs: dict[str, str] = field(default_factory=dict)
    """Kinds of which a file may have many. Each column that is left and fits one has the role "KIND NAME"."""

    def matches(self, names: list[str]) -> dict[Role, list[str]]:
        found: dict[Role, list[str]] = {}
        for role, patterns in self.roles.items():
            for pattern in patterns:
                if fitting := [name for name in names if re.fullmatch(pattern, plain_name(name))]:
                    found.setdefault(role, fitting)
        taken = {name for each in found.values() for name in each}
        for name in (name for name in names if name not in taken):
            if kinds := [kind for kind, each in self.signs.items() if re.fullmatch(each, plain_name(name))]:
                found[f"{kinds[0]} {name}"] = [name]
        return found

    def fit(self, names: list[str]) -> bool:
        return self.needed.keys() <= self.matches(names).keys()

    def layout(self, names: list[str], place: str) -> Layout:
        found = self.matches(names)
        for role, usual in self.needed.items():
            if role not in found:
                among = f" among {', '.join(some_names(names))}" if any(names) else ""
                raise BadInput(f"{place}: found no {usual} column{among}; {self.advice}")
        for role, (name, *others) in found.items():
            if others:
                what = self.needed.get(role, role)
                raise BadInput(f"{place}: both {name} and {others[0]} could be the {what} column; remove one")
        return {role: each[0] for role, each in found.items()}


PLAIN = Naming(
    {
        "time": (
            f"(?:request)?{_START}",
            f"(?:due|scheduled){_CLOCK}",
            f"(?:sent|send|arrival|arrived){_CLOCK}",
            f"(?:timestamp|datetime|ts)(?:utc)?{_UNIT}",
            f"(?:time|t)(?:utc)?{_UNIT}",
        ),
        "latency": (
            f"latency{_UNIT}",
            f"(?:e2e|total|request)latency{_UNIT}",
            f"(?:(?:request)?duration|elapsed(?:time)?|(?:response|request)time|e2el?|took){_UNIT}",
            f"rtt{_UNIT}",
        ),
        "ok": ("(?:is)?(?:ok|success|successful|succeeded|passed)",),
        "outcome": ("outcome", "result"),
        "failed": ("(?:is)?(?:failed|failure)|iserror",),
        "status": ("(?:http)?statuscode|(?:http|response)(?:code|status)", "status", "code"),
        "workload": ("workload(?:name)?", "scenario"),
        "ttft": (f"(?:ttft|timetofirsttoken){_UNIT}",),
        "lag": ("lagms",),
    },
    {"time": "start", "latency": "latency_ms"},
    "a request log is CSV with a header such as start,latency_ms,ok, or Parquet, or the results of k6, "
    "vegeta or JMeter",
    signs={
        "error": f"(?:is|has|had)?{_WHOSE}{_TROUBLE}{_ASPECT}?"
        "|(?:grpc(?:status)?|exit|return)(?:code|status)|rc"
        "|(?:is|was)?(?:failed|errored|cancell?ed|aborted|dropped|rejected)",
        "timeout": "(?:is|was|has)?timedout|(?:is|was|has)timeout",
        "state": f"{_WHOSE}(?:status(?:code|text)?|code|state|outcome|result)|(?:finish|stop|done|end)reason",
        # These may be about something else, such as an attempt that was then repeated.
        "unsure-error": f".*(?:errors?|exception|fail(?:ed|ure)){_ASPECT}?|timeout",
        "unsure-state": ".*(?:status|(?<!de)(?<!en)code|state|outcome|result|reason)",
    },
)

FAULTS = Naming(
    {
        "fault": ("fault(?:name)?", "condition", "name|label|event"),
        "time": (_START, f"from{_UNIT}"),
        "end": (f"(?:end|ended|stop|stopped|finish|finished){_CLOCK}", f"(?:to|until){_UNIT}"),
        "block": ("block(?:id|no|number|index)?",),
    },
    {"fault": "fault", "time": "start", "end": "end"},
    "a fault list is CSV with the header fault,start,end and, if it has blocks, block",
)


def kind_of(role: Role) -> str:
    return role.partition(" ")[0]


def exactly(**names: str) -> dict[Role, tuple[str, ...]]:
    """The roles of a tool that has one name for each."""
    return {role: (plain_name(name),) for role, name in names.items()}
