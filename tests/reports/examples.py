"""Analyses written out by hand, so that a test knows exactly what a report must say."""

from functools import cache

import numpy as np

from tailfault.analysis.model.findings import (
    Clue,
    Diagnosis,
    Efficiency,
    PairEffect,
    Phases,
    SlowestRequests,
    Stability,
)
from tailfault.analysis.model.measurements import (
    Distribution,
    Measures,
    MetricSeries,
    Percentile,
    TailCurve,
    TelemetryLine,
    WorkloadResult,
)
from tailfault.analysis.model.summary import Analysis, Attribution, EndpointEffect, SloResult, Summary
from tailfault.store.model import (
    Delivery,
    Ending,
    FaultInfo,
    LayoutInfo,
    LinkInfo,
    Manifest,
    Objective,
    Origin,
    PriceInfo,
    Window,
    WorkloadInfo,
)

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
    series = MetricSeries(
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
    text = " ".join(HOSTILE)
    return explained(every_verdict(workload="$$w$$ <b>,", faults=HOSTILE, text=text), text)


def with_summary(analysis, **changes):
    return analysis.model_copy(update={"summary": analysis.summary.model_copy(update=changes)})


TWO_SITES = LayoutInfo(
    nodes=("edge", "bulk", "router-a", "router-b", "core"),
    links={
        "access": LinkInfo(near="edge", far="router-a"),
        "replication": LinkInfo(near="bulk", far="router-a"),
        "wan": LinkInfo(near="router-a", far="router-b", bits_per_s=1e8, protect="protect"),
        "protect": LinkInfo(near="router-a", far="router-b", bits_per_s=1e8),
        "service": LinkInfo(near="router-b", far="core"),
    },
    generators="edge",
    services="core",
)


def explained(analysis=None, text="router-a"):
    """With everything that says why: the worst fault queued, and the others are unexplained."""
    analysis = analysis or every_verdict()
    summary, run = analysis.summary, analysis.summary.run
    blamed = [row for row in summary.attribution if row.verdict == "blamed"]
    workload, worst, second = blamed[0].workload, blamed[0].fault, blamed[1].fault
    clues = (
        Clue(
            what="wait in the queue",
            where=text,
            unit="ms",
            control=0.4,
            fault=290,
            supports="queueing",
            series="queue_ms",
        ),
        Clue(what="server's own time", where=None, unit="ms", control=None, fault=12, supports=None),
    )
    queued = {"mechanism": "queueing", "also": ("retransmit_timeouts",), "where": text, "clues": clues}
    queued |= {"explanation": f"290 ms of it waited at {text}. Retransmits rose 40-fold."}
    queued |= {
        "gist": f"290 ms of it waited at {text}.",
        "remedy": f"Use fq_codel at {text}.",
        "recovery_s": 0.25,
        "missed_slo": 90,
        "share_of_misses": 0.45,
    }
    unknown = dict.fromkeys(("where", "recovery_s", "missed_slo", "share_of_misses"))
    unknown |= {"mechanism": "unexplained", "also": (), "clues": (), "explanation": "Nothing moved."}
    unknown |= {"remedy": "Add a capture."}
    phases = {"requests": 9, "send_lag_ms": 0.1, "connect_ms": 0, "upload_ms": 9.9, "receive_ms": 10}
    pair = {"workload": workload, "endpoint": "latency", "percentile": 99, "blocks": 8, "control_ms": 30}
    pair |= {"pair": "both", "faults": (worst, second), "alone_ms": (50, 60), "together_ms": 200}
    pair |= {"interaction_ms": 120, "interaction_interval": (-5, 140), "shares": (0.47, 0.53)}
    stable = {"workload": workload, "endpoint": "latency", "percentile": 99, "spread": 1.4, "drift": 0.5}
    tokens = {"output_tokens": 5000, "good_tokens": 4000, "mean_watts": None, "joules_per_token": None}
    on_wan = {name: fault.model_copy(update={"link": "wan"}) for name, fault in run.faults.items()}
    told = with_summary(
        analysis,
        diagnoses=tuple(
            Diagnosis(workload=row.workload, fault=row.fault, **queued if row.fault == worst else unknown)
            for row in blamed
        ),
        slowest=tuple(
            SlowestRequests(
                workload=name,
                condition=condition,
                slowest=Phases(**phases, wait_ms=wait_ms, total_ms=wait_ms + 20, server_ms=12),
                failed=0,
            )
            for name, result in summary.workloads.items()
            for condition in result.conditions
            for wait_ms in [290 if condition == worst else 15]
        ),
        pairs=(PairEffect(**pair, verdict="compound", reason=f"Worse together at {text}."),),
        stability=(
            Stability(**stable, verdict="rising", reason=text, at_s=(1, 5, 9, 13), ms=(30, 36, None, 45)),
        ),
        efficiency=(Efficiency(condition=None, cost_per_million_good_tokens=1.25, **tokens),),
        run=run.model_copy(
            update={"layout": TWO_SITES, "faults": on_wan, "price": PriceInfo(currency="EUR")}
        ),
    )
    at_s = [(step + 0.5) / 10 for step in range(int(run.duration_s * 10))]
    spans = [(window.start_s, window.end_s) for window in run.windows if window.condition == worst]
    queue = [290 if any(start <= at < end for start, end in spans) else 0.4 for at in at_s]
    readings = {
        (text, "queue_ms"): queue,
        ("router-b", "queue_ms"): [0] * len(at_s),
        (text, "cpu_waiting_ms"): [5 + step % 3 for step in range(len(at_s))],
        (text, "fragments"): [0] * len(at_s),
        (text, "gpu_use"): [None] * len(at_s),
        ("optics", f"{text} errors"): [None if step % 2 else -3e-9 for step in range(len(at_s))],
    }
    lines = [
        TelemetryLine(source=source, series=series, bin_s=0.1, values=values)
        for (source, series), values in readings.items()
    ]
    return told.model_copy(update={"telemetry": tuple(lines)})


def imported():
    analysis = every_verdict()
    command = ("tailfault", "analyze", "--requests", "my results.csv")
    origin = Origin(
        tool="k6", requests_file="my results.csv", faults_file="f.csv", randomised=True, command=command
    )
    run = analysis.summary.run.model_copy(update={"origin": origin})
    rows = tuple(row.model_copy(update={"packets": None}) for row in analysis.summary.attribution)
    return with_summary(analysis, run=run, own_lag_ms={}, attribution=rows).model_copy(
        update={"deliveries": ()}
    )


@cache
def huge():
    """Past the allowances for rows and points, with noise for data, which no compression helps."""
    faults = [f"fault-{number}" for number in range(100)]
    small = explained(every_verdict(faults=faults))
    summary, run = small.summary, small.summary.run
    names = [f"workload-{number}" for number in range(20)]
    noise = np.random.default_rng(1).uniform(1, 999, 1600).tolist()

    def for_all(results, **changes):
        return tuple(
            each.model_copy(update={"workload": name, **changes}) for each in results for name in names
        )

    windows = tuple(
        window.model_copy(
            update={"start_s": 202 * block + window.start_s, "end_s": 202 * block + window.end_s}
        )
        for block in range(400)
        for window in run.windows
    )
    mesh = {f"link-{at}": LinkInfo(near=f"node-{at % 90}", far=f"node-{at % 7}") for at in range(200)}
    run = run.model_copy(
        update={
            "windows": windows,
            "workloads": dict.fromkeys(names, run.workloads["cameras"]),
            "layout": LayoutInfo(links=mesh),
        }
    )
    whole = with_summary(
        small,
        run=run,
        workloads=dict.fromkeys(names, summary.workloads["cameras"]),
        attribution=for_all(attribution("", fault, "blamed", effect=None) for fault in faults),
        diagnoses=for_all(summary.diagnoses[0].model_copy(update={"fault": fault}) for fault in faults),
        slos=for_all(
            summary.slos[2].model_copy(update={"objective": each}) for each in for_all(run.objectives)
        ),
        warnings=("long " * 5000,) * 100,
    )
    bins = {"bin_s": 54, "at_s": range(0, 81_000, 54), "count": [9] * 1500, "failed": [1] * 1500}
    lines = tuple(
        TelemetryLine(source=f"node-{node}", series=f"own-{own}", bin_s=54, values=noise[node + own :][:1500])
        for node in range(5)
        for own in range(60)
    )
    series = for_all(small.series, p50_ms=noise[:1500], worst_ms=noise[100:], **bins)
    return whole.model_copy(update={"series": series, "telemetry": lines})
