"""Analyses written out by hand, so that a test knows exactly what a report must say."""

from tailfault.analysis.results import (
    Analysis,
    Attribution,
    Distribution,
    EndpointEffect,
    Measures,
    Percentile,
    Series,
    SloResult,
    Summary,
    TailCurve,
    WorkloadResult,
)
from tailfault.store.model import Delivery, Ending, FaultInfo, Manifest, Objective, Window, WorkloadInfo

HOSTILE = (
    "<script>window.hacked=1</script>",
    "</script><!--<script>",
    "[bold]x[/nope] :smile:",
    "=1+1",
    "$$x$$",
    "\x1b[31m\x00\u202e\uffff",
    "\"' onmouseover=]]> & @name",
)


def measures(outcomes, tail):
    percentiles = {"p50": Percentile(ms=21.04), "p90": Percentile(ms=26), "p95": Percentile(ms=28)}
    percentiles |= {"p99": tail, "p99.9": Percentile(ms=None, censored=tail.censored)}
    scheduled = sum(outcomes.values())
    return Measures(
        scheduled=scheduled,
        ok=outcomes["ok"],
        failed=scheduled - outcomes["ok"],
        outcomes=outcomes,
        metrics={"latency": Distribution(count=scheduled, percentiles=percentiles, max_ms=44)},
        deadline_misses=None,
        goodput_rps=None,
        output_tokens_per_s=None,
        input_tokens=None,
        cached_tokens=None,
    )


def attribution(workload, fault, verdict, **changes):
    figures = {"endpoint": "latency", "percentile": 99, "control_ms": 31.26, "fault_ms": 31.9}
    figures |= {"effect": 0.02, "interval": (-0.04, 0.07), "lower_bound": False}
    figures |= {name: changes.pop(name) for name in list(changes) if name in figures}
    rest = {"reason": f"Because of {fault}.", "worst_request": False, "p_value": 0.001, "packets": 900}
    rest |= {"control_failed_share": 0, "fault_failed_share": 0, "blocks": 8, "void_blocks": 0}
    return Attribution(
        workload=workload,
        fault=fault,
        verdict=verdict,
        endpoints=(EndpointEffect(**figures),),
        **figures,
        **rest | changes,
    )


def slo(objective, condition, verdict, value, **changes):
    rest = {"censored": False, "samples": 900, "reason": f"Judged in {condition}."} | changes
    return SloResult(objective=objective, condition=condition, verdict=verdict, value=value, **rest)


def manifest(workload="cameras", faults=(), text="port", objectives=(), **workload_changes):
    info = {"kind": "camera", "description": text, "target": text, "simulated": True, "relayed": False}
    info |= {"streams": False, "peak_rps": 100, "offered_rps": 200, "planned": 4000, "timeout_s": 1}
    windows = [
        Window(
            index=index,
            block=0,
            condition=name,
            faults=() if name == "control" else (name,),
            start_s=2 * index,
            end_s=2 * index + 1.5,
            washout_end_s=2 * index + 2,
        )
        for index, name in enumerate(("control", *faults))
    ]
    return Manifest(
        version="1.0",
        name=text,
        started_at="2026-01-02T03:04:05+00:00",
        seed=4242,
        load=2,
        lab=text,
        mode="switchback",
        warmup_s=0,
        duration_s=2 * len(windows),
        workloads={workload: WorkloadInfo(**info | workload_changes)},
        faults={name: FaultInfo(kind="delay", link=text, description=text) for name in faults},
        objectives=objectives,
        windows=windows,
        facts={text: text},
        notes=(f"A note on {text}.",),
    )


def every_verdict(
    workload="cameras", faults=("hole", "refuse", "slow", "unsure", "idle", "calm"), text="port"
):
    """One fault that times out, one that is refused, one slow, one undecided, one invalid and one cleared."""
    hole, refuse, slow, unsure, idle, calm = faults[:6]
    objective = Objective(workload=workload, metric="latency", percentile=99.5, limit=50, during=("control",))
    healthy = measures({"ok": 900}, Percentile(ms=31.26, rough=True))
    censored = Percentile(ms=None, censored=True)
    conditions = dict.fromkeys(("control", *faults), healthy) | {
        hole: measures({"ok": 810, "timeout": 90}, censored),
        refuse: measures({"ok": 810, "http_error": 90}, censored),
    }
    result = WorkloadResult(
        **dict(measures({"ok": 6120, "timeout": 90, "http_error": 90}, censored)),
        offered_rps=200,
        achieved_rps=199.2,
        send_lag=healthy.metrics["latency"],
        generator_kept_up=True,
        overloaded=False,
        conditions=conditions,
        errors={text: 90},
    )
    failing = {"fault_ms": None, "effect": 31.0, "interval": (29.5, None), "lower_bound": True}
    unknown = dict.fromkeys(("control_ms", "fault_ms", "effect", "interval", "fault_failed_share", "p_value"))
    summary = Summary(
        verdict="fail",
        valid=True,
        headline=f"{hole} breaks {workload}.",
        warnings=(f"A warning on {text}.",),
        workloads={workload: result},
        attribution=(
            attribution(workload, hole, "blamed", **failing, fault_failed_share=0.1),
            attribution(workload, refuse, "blamed", **failing, fault_failed_share=0.1),
            attribution(workload, slow, "blamed", fault_ms=51.4, effect=0.64, interval=(0.55, 0.72)),
            attribution(workload, unsure, "inconclusive", effect=0.15, interval=(-0.1, 0.45)),
            attribution(workload, idle, "invalid", **unknown),
            attribution(workload, calm, "cleared"),
        ),
        slos=(
            slo(objective, "control", "pass", 33.3),
            slo(objective, idle, "inconclusive", None, samples=12),
            slo(objective, slow, "fail", 50.004),
            slo(objective, hole, "fail", None, censored=True),
        ),
        own_lag_ms={text: 1.5},
        ending=Ending(how="completed"),
        run=manifest(workload, faults, text, (objective,)),
    )
    series = Series(
        workload=workload,
        metric="latency",
        bin_s=3,
        at_s=(0, 3, 6, 9, 12),
        p50_ms=(21, None, 41, None, 0),
        worst_ms=(30, 900, 52, None, 31),
        count=(600, 600, 600, 0, 600),
        failed=(0, 400, 0, 0, 0),
    )
    tails = [
        TailCurve(
            workload=workload,
            metric="latency",
            condition=name,
            percentiles=(50, 90),
            ms=(21 + position, 26 + 3 * position),
            censored_from=90 if name in (hole, refuse) else None,
        )
        for position, name in enumerate(conditions)
    ]
    times = {"began_s": 2, "ended_s": 3.5}
    deliveries = (
        Delivery(window=1, fault=hole, confirmed=True, packets={workload: 12345}, **times),
        Delivery(
            window=5, fault=idle, confirmed=False, problem=f"{text} read back wrong", packets={}, **times
        ),
    )
    return Analysis(summary=summary, deliveries=deliveries, series=(series,), tails=tails)


def hostile():
    return every_verdict(workload="$$w$$ <b>,", faults=HOSTILE, text=" ".join(HOSTILE))


def with_summary(analysis, **changes):
    return analysis.model_copy(update={"summary": analysis.summary.model_copy(update=changes)})
