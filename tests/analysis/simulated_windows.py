"""A made-up run's windows, and the traces that its faults and fixes leave in them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tailfault.records import CONTROL, call_name
from tailfault.store.model import (
    Delivery,
    Window,
)
from tests.analysis.simulated_kinds import Fault, Pipeline

BULK_BYTES_PER_S = 1e6


def window_of(index, block, condition, start_s, end_s, washout_s):
    return Window(
        index=index,
        block=block,
        condition=condition,
        faults=() if condition == CONTROL else (condition,),
        start_s=start_s,
        end_s=end_s,
        washout_end_s=end_s + washout_s,
    )


def shuffled(random, conditions, blocks, warmup_s, window_s, washout_s):
    windows = []
    for block in range(blocks):
        for place in random.permutation(len(conditions)).tolist():
            condition = conditions[place]
            start_s = warmup_s + len(windows) * (window_s + washout_s)
            window = window_of(len(windows), block, condition.name, start_s, start_s + window_s, washout_s)
            windows.append(window.model_copy(update=condition._asdict()))
    return windows


def effects(window, faults, fixes, builds):
    leaves = fixes[window.mitigation].leaves if window.mitigation else None
    own = [faults[name] for name in window.faults] if leaves is None else [leaves]
    if not window.build:
        return own
    build = builds[window.build]
    return [*own, replace(build, of_a_build=True) if isinstance(build, Fault) else Fault(scale=build)]


def hedge(random, name, requests, windows, fixes):
    extra = np.full(len(requests), np.nan)
    for window in windows:
        fix = fixes.get(window.mitigation)
        if (
            fix
            and fix.extra is not None
            and window.block not in fix.unconfirmed
            and name in (fix.only or [name])
        ):
            due = requests.due_s.between(window.start_s, window.end_s, inclusive="left").to_numpy()
            extra[due] = random.random(due.sum()) < fix.extra
    if not np.isnan(extra).all():
        requests["extra_requests"] = extra


def bulk_counter(windows, fixes, duration_s):
    """A flood's counter, in a run with a fix that costs it something."""
    if all(fix.bulk == 1 for fix in fixes.values()):
        return pd.DataFrame()
    at_s = np.arange(int(10 * duration_s) + 1) / 10
    step = np.zeros(len(at_s))
    for window in windows:
        if window.faults:
            share = fixes[window.mitigation].bulk if window.mitigation else 1
            during = (at_s > window.start_s + 1e-6) & (at_s <= window.end_s + 1e-6)
            step[during] = share * BULK_BYTES_PER_S / 10
    return pd.DataFrame({"at_s": at_s, "source": "wan", "series": "bulk_bytes", "value": step.cumsum()})


def deliveries(windows, faults, fixes, workloads):
    for window in windows:
        yield from (_delivery(window, name, faults[name], workloads) for name in window.faults)
        if (fix := fixes.get(window.mitigation)) and fix.extra is None:
            seen = Fault(only=fix.only, unconfirmed=fix.unconfirmed)
            yield _delivery(window, window.mitigation, seen, workloads)


def _delivery(window, fault_name, fault, workloads):
    confirmed = (window.block or 0) not in fault.unconfirmed
    packets = {name: 1000 if fault.meets(name) else 0 for name in workloads}
    for name, workload in workloads.items():
        if isinstance(workload, Pipeline):
            calls = [call_name(name, stage) for stage, _ in workload.stages]
            packets |= {call: 1000 if fault.meets(call) else 0 for call in calls}
            packets[name] = sum(packets[call] for call in calls)
    return Delivery(
        window=window.index,
        fault=fault_name,
        confirmed=confirmed,
        problem=None if confirmed else "the queue was not as it had been set",
        began_s=window.start_s,
        ended_s=fault.end_s(window),
        packets=packets,
    )
