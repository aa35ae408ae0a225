"""What a window can have switched on. Every result is a contrast between two of these."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tailfault.faults.fault import Fault
from tailfault.mitigations.mitigation import Mitigation
from tailfault.records import CONTROL


class Condition(NamedTuple):
    faults: tuple[str, ...] = ()
    mitigation: str | None = None
    build: str | None = None
    """None for the first, against which the others are measured."""

    @classmethod
    def of(cls, *faults: str) -> "Condition":
        return cls(faults)

    @property
    def name(self) -> str:
        """Such as "flood+cut", "flood with classes" or "control on new"."""
        mitigated = f" with {self.mitigation}" if self.mitigation else ""
        return ("+".join(self.faults) or CONTROL) + mitigated + (f" on {self.build}" if self.build else "")

    @property
    def is_plain(self) -> bool:
        return self.mitigation is None and self.build is None


def switched_on(
    faults: Mapping[str, Fault],
    pairs: Sequence[tuple[str, str]],
    mitigations: Mapping[str, Mitigation],
    builds: Sequence[str],
) -> list[Condition]:
    """Each fault alone and each pair; then those, and the control, with each mitigation and later build."""
    plain = [*map(Condition.of, faults), *(Condition.of(*pair) for pair in pairs)]
    bases = {condition.name: condition for condition in (Condition(), *plain)}
    mitigated = [
        bases[base]._replace(mitigation=name)
        for name, mitigation in mitigations.items()
        for base in dict.fromkeys(tried_against(mitigation, faults))
        if base in bases
    ]
    return [
        *plain,
        *mitigated,
        *(base._replace(build=build) for build in builds[1:] for base in bases.values()),
    ]


def tried_against(mitigation: Mitigation, faults: Mapping[str, Fault]) -> Sequence[str]:
    return mitigation.against or [
        name for name, fault in faults.items() if fault.kind != "placebo" and mitigation.suits(fault)
    ]
