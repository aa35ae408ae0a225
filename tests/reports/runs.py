"""Every shape of run that a report must suit, made by the seeded model and judged by the real analysis."""

from dataclasses import replace
from functools import cache

from tailfault.analysis.analyse import analyse
from tailfault.store.model import Ending
from tests.analysis.simulate import Fault, Pipeline, Stream, Unary, Users, recorded, simulate, slo, stopped
from tests.analysis.until_decided import until_decided

WORKLOADS = {
    "cameras": Unary(deadline_s=0.1, sources=16),
    "chat": Stream(rate=70, service_ms=5, length_s=0.2),
}
FAULTS = {
    "mtu-black-hole": Fault(add_ms=2000),
    "bufferbloat": Fault(add_ms=180),
    "link-flap": Fault(stall_s=0.4),
    "protection-switch": Fault(add_ms=25, failing=0.004),
    "backup-flood": Fault(scale=2.5, only=("cameras",)),
    "placebo": Fault(),
}
PIPELINE_FAULTS = {
    "far-site": Fault(add_ms=20),
    "far-index": Fault(add_ms=40, only=("rag/retrieval",)),
    "flaky-auth": Fault(failing=0.15, only=("rag/auth",)),
    "index-down": Fault(failing=1, only=("rag/retrieval",)),
    "placebo": Fault(),
}
ABORTED = Ending(how="aborted", reason="90 of 100 requests of cameras failed in 1 s")


def switchback():
    during = ("control", *FAULTS)
    limits = [slo("cameras", "latency", 99, 100, during), slo("chat", "ttft", 95, 200, during)]
    return simulate(WORKLOADS, FAULTS, objectives=limits)


SHAPES = {
    "switchback": switchback,
    "interrupted": lambda: stopped(switchback(), 25),
    "aborted": lambda: replace(stopped(switchback(), 25), ending=ABORTED),
    "until_decided": lambda: (
        until_decided(
            faults={"slow": Fault(add_ms=40), "flaky": Fault(add_ms=90, unconfirmed=(1,)), "placebo": Fault()}
        ).run
    ),
    "steady": lambda: simulate(duration_s=30, objectives=[slo("api", "latency", 99.5, 80)]),
    "timeline": lambda: simulate(
        faults=FAULTS,
        duration_s=60,
        timeline=[("bufferbloat", 15, 22), ("mtu-black-hole", 20, 26), ("placebo", 40, 46)],
    ),
    "closed_loop": lambda: simulate(
        {"shop": Users(users=2)}, {"outage": Fault(stall_s=1.5, stall_from_s=0), "slow": Fault(add_ms=20)}
    ),
    "pipeline": lambda: simulate({"rag": Pipeline()}, PIPELINE_FAULTS),
    "fleet": lambda: simulate({"gates": Unary(deadline_s=0.1, sources=3000, failing=0.4)}, duration_s=45),
    "all_failed": lambda: recorded([None] * 400, objectives=[slo("api", "latency", 95, 80)]),
    "one_request": lambda: recorded([596]),
    "no_records": lambda: stopped(switchback(), 0, "killed"),
}


@cache
def analysed(shape):
    run = SHAPES[shape]()
    return run, analyse(run)
