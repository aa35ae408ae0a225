"""Which switch serves which change."""

from __future__ import annotations

from typing import Any

from tailfault.agent import changes
from tailfault.agent.changes import Change, ChangeError, PortChange, Step
from tailfault.agent.switches import (
    bottleneck,
    bulk,
    discipline,
    filters,
    impairment,
    interface,
    processes,
    routing,
)
from tailfault.agent.switches import processes as flood
from tailfault.agent.switches.switch import Site, Switch

_SWITCHES: dict[type[Change], type[Switch[Any]]] = {
    changes.Watch: filters.WatchSwitch,
    changes.Drop: filters.DropSwitch,
    changes.SizeLimit: filters.SizeLimitSwitch,
    changes.Impair: impairment.ImpairSwitch,
    changes.Queue: bottleneck.QueueSwitch,
    changes.Discipline: discipline.DisciplineSwitch,
    changes.Mtu: interface.MtuSwitch,
    changes.LinkDown: interface.LinkDownSwitch,
    changes.Reroute: interface.RerouteSwitch,
    changes.ForgetPathMtu: interface.ForgetSwitch,
    changes.Throttle: bulk.ThrottleSwitch,
    changes.Divert: bulk.DivertSwitch,
    changes.SegmentLimit: routing.SegmentLimitSwitch,
    changes.Sysctl: routing.SysctlSwitch,
    changes.Flood: flood.FloodSwitch,
    changes.Spin: processes.SpinSwitch,
    changes.Command: processes.CommandSwitch,
}


def make_switches(site: Site) -> dict[int, Switch[Any]]:
    """The switch for each step's number. A fault's steps of one kind at one port share one."""
    groups: dict[object, list[Step]] = {}
    for step in site.steps:
        change = step.change
        place = (change.port, change.scope) if isinstance(change, PortChange) else change
        groups.setdefault((step.fault, type(change), place), []).append(step)
    switches = {}
    for steps in groups.values():
        fault, kind = steps[0].fault, type(steps[0].change)
        try:
            switch = _SWITCHES[kind](site, fault, [step.change for step in steps])
        except ChangeError as error:
            raise ChangeError(f"cannot set up {fault}: {error}") from error
        switches.update({step.number: switch for step in steps})
    return switches
