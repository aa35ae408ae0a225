"""Changes how the bottlenecks at a port queue."""

from __future__ import annotations

from tailfault.agent.changes import Discipline
from tailfault.agent.switches.switch import TapSwitch


class DisciplineSwitch(TapSwitch[Discipline]):
    pass
