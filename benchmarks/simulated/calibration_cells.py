"""The simulated runs whose truth is known, and what is counted in each. Faults are named a to e."""

from dataclasses import replace

from benchmarks.simulated.calibration_trials import BettingCell, Cell, Figure, UntilDecidedCell
from tests.analysis.simulate import Batched, Cameras, Fault, Fix, Stream, Unary, slo

HARMLESS = {name: Fault() for name in "abcde"}
MIXED = HARMLESS | {"a": Fault(scale=1.25), "b": Fault(scale=1.5), "c": Fault(scale=2)}

_SLOT_S = 58 / (8 * 7)
MINUTE = {"blocks": 8, "warmup_s": 2, "window_s": 0.75 * _SLOT_S, "washout_s": 0.25 * _SLOT_S}
"""Exactly 60 s."""
FIVE_MINUTES = {"blocks": 21, "warmup_s": 2}
"""What `duration: 5m` gives with the default window and washout: 296 s."""
TIMELINE = {
    "duration_s": 90,
    "timeline": [(name, 8 + 16 * at, 11 + 16 * at) for at, name in enumerate("abcde")],
}
STARVING = HARMLESS | {
    "a": Fault(lag_ms=5),
    "b": Fault(lag_ms=15),
    "c": Fault(hiccups=3),
    "d": Fault(hiccups=30),
}
STEADY_P99 = Unary(service_ms=1.5, path_ms=18)
"""A p99 of 28 ms, against which our own hiccups are large."""


def any_of(names, verdict, what, **target):
    return Figure(what, lambda trial: [any(trial.rows[name].verdict == verdict for name in names)], **target)


def each_of(names, verdict, what):
    return Figure(what, lambda trial: [trial.rows[name].verdict == verdict for name in names])


def false_blame(names, **target):
    return any_of(names, "blamed", f"any of {len(names)} harmless faults blamed", **target)


def found(name, **target):
    return any_of(name, "blamed", f"+{MIXED[name].scale - 1:.0%} found", **target)


def covered(faults, **target):
    def count(trial):
        for name, row in trial.rows.items():
            low, high = row.endpoints[0].interval or (None, None)
            truth = faults[name].scale - 1
            if row.endpoints[0].interval:
                yield (low is None or low <= truth) and (high is None or truth <= high)

    return Figure("intervals that hold the truth", count, **target)


VALID = Figure("valid", lambda trial: [trial.valid])
OVERLOADED = Figure("called overloaded", lambda trial: [trial.overloaded])
CARRY_OVER = Figure("carry-over reported", lambda trial: [trial.carry_over])
MISCLEARED = any_of("bc", "cleared", "+50% or +100% cleared")
CLEARED = each_of("de", "cleared", "a harmless fault cleared")
USUAL = [false_blame("de"), found("a"), found("b"), MISCLEARED, covered(MIXED)]
CHANCE = Figure("the printed chance level", lambda trial: [trial.rows["a"].chance])
COINCIDED = any_of("abcde", "coincided", "any of 5 harmless faults coincided")


def within(seconds, names, verdict, what, **target):
    def count(trial):
        return [trial.earlier[seconds][name].verdict == verdict for name in names]

    return Figure(f"{what} within {seconds} s", count, **target)


def compared(verdicts, what):
    return Figure(what, lambda trial: [all(row.verdict in verdicts for row in trial.comparisons)])


def ended(seconds):
    return Figure(f"ended within {seconds} s", lambda trial: [trial.seconds <= seconds])


def _until_decided():
    # Unlike a placebo, such a fault is not known to be harmless, so the ledger allows for its harm.
    harmless = {name: Fault(add_ms=1e-6) for name in HARMLESS}
    mixed = harmless | {name: MIXED[name] for name in "abc"}
    never_cleared = any_of("bc", "cleared", "+50% or +100% cleared", at_most=0.01)
    sound = [false_blame("de", at_most=0.02), never_cleared, covered(mixed, at_least=0.93)]

    def cleared(names, **target):
        return within(180, names, "cleared", "a harmless fault cleared", **target)

    def cell(name, faults, figures, workload=None, looks_s=(), **settings):
        return UntilDecidedCell(name, faults, figures, workload or Unary(), settings, looks_s=looks_s)

    figures = [false_blame("abcde", at_most=0.02), cleared("abcde", at_least=0.9), ended(180)]
    yield cell("until decided, harmless", harmless, figures, looks_s=[180])
    figures = [
        within(60, "a", "blamed", "+25% found", at_least=0.75),
        within(120, "a", "blamed", "+25% found", at_least=0.95),
        any_of("a", "cleared", "+25% cleared"),
        cleared("de", at_least=0.9),
    ]
    yield cell("until decided", mixed, [*figures, *sound, ended(120)], looks_s=[60, 120, 180])
    figures = [within(at_s, "a", "blamed", "+25% found") for at_s in (120, 180)]
    figures += [cleared("de"), *sound]
    yield cell("until decided, 1.5 s windows", mixed, figures, looks_s=[120, 180], builds_up_s=1.5)
    figures = [any_of("abcde", "blamed", "any of 5 faults of 1 ms (2% of p99) blamed", at_most=0.05)]
    yield cell("until decided, slight faults", {name: Fault(add_ms=1) for name in HARMLESS}, figures)

    chat = Stream(rate=4, length_s=3, longest_s=15, timeout_s=120)
    harms = {"a": Fault(add_ms=100), "b": Fault(pace=1.25), "c": Fault(stall_s=1)}
    whats = {"a": "+100 ms of TTFT found", "b": "+25% of TPOT found", "c": "a 1 s stall found"}

    def all_decided(trial):
        return [
            all(row.verdict == "blamed" or (row.cleared_to or 0) >= 95 for row in trial.earlier[300].values())
        ]

    figures = [within(180, name, "blamed", what, at_least=0.9) for name, what in whats.items()]
    figures += [Figure("every row decided within 300 s", all_decided, at_least=0.9), sound[0]]
    figures.append(any_of("ac", "cleared", "the delay or the stall cleared", at_most=0.01))
    yield cell("until decided, streams at 4/s", harmless | harms, figures, chat, [180, 300], builds_up_s=1.5)

    figures = [
        within(180, "a", "blamed", whats["a"]),
        Figure("every row decided within 300 s", all_decided),
        ended(600),
    ]
    varied = replace(chat, service_ms=60)
    faults = harmless | {"a": harms["a"], "b": Fault(scale=1.5), "c": harms["c"]}
    figures += [sound[0], any_of("b", "cleared", "+50% cleared", at_most=0.01)]
    yield cell("until decided, varied TTFT at 4/s", faults, figures, varied, [180, 300], builds_up_s=1.5)

    lingering = mixed | {"a": Fault(add_ms=300, lingers_s=2.5)}
    figures = [any_of("a", "blamed", "the lingering fault found"), cleared("de"), VALID, *sound[:2]]
    yield cell("until decided, carry-over", lingering, figures, looks_s=[180])
    figures = [within(120, "a", "blamed", "+25% found"), cleared("de"), VALID, *sound]
    yield cell("until decided, our hiccups", mixed, figures, STEADY_P99, [120, 180], hiccups_ms=(2, 15))
    figures = [any_of("abcd", "blamed", "any of 4 faults that only make us lag blamed", at_most=0.02)]
    settings = {"hiccups_ms": (2, 15), "max_duration": "2min"}
    yield cell("until decided, faults that starve us", STARVING, figures, STEADY_P99, **settings)
    figures = [any_of("a", "cleared", "tenfold in one window of ten, cleared")]
    yield cell("until decided, rare harm", {"a": Fault(scale=10, every=10)}, figures, max_duration="2min")

    figures = [compared({"no_different"}, "no different"), ended(120)]
    figures.insert(1, Figure("better or worse", lambda t: [t.comparisons[0].verdict in ("better", "worse")]))
    yield cell("until decided, equal builds", {}, figures, builds={"new": 1})
    figures = [compared({"worse"}, "worse"), ended(60)]
    yield cell("until decided, a build 25% slower", {}, figures, builds={"new": 1.25})
    figures = [compared({"better"}, "better"), ended(60)]
    yield cell(
        "until decided, a fix that halves p99", {"a": Fault(scale=2)}, figures, fixes={"fix": Fix(Fault())}
    )


def _reference():
    yield Cell("60 s, harmless", HARMLESS, [false_blame("abcde", at_most=0.05)], settings=MINUTE, runs=1000)
    power = [found("a"), found("b", at_least=0.8), found("c"), MISCLEARED, CLEARED]
    yield Cell("60 s", MIXED, [*power, covered(MIXED, at_least=0.93), CARRY_OVER], settings=MINUTE, runs=400)
    yield BettingCell("60 s, by the betting test", MIXED, [found("a"), found("b"), CLEARED], settings=MINUTE)
    figures = [false_blame("de"), found("a", at_least=0.95), CLEARED, covered(MIXED, at_least=0.93)]
    yield Cell("5 minutes", MIXED, figures, settings=FIVE_MINUTES, runs=400)
    yield Cell("default schedule", MIXED, [*USUAL, CLEARED, CARRY_OVER, OVERLOADED])
    yield Cell("one control a block", MIXED, USUAL, settings={"controls": 1, "blocks": 13})
    tail = HARMLESS | {"a": Fault(add_ms=45, share=0.05)}
    figures = [any_of("a", "blamed", "45 ms on one request in 20 found")]
    yield Cell("tail only, 60 s", tail, figures, settings=MINUTE)
    slight = {name: Fault(add_ms=1) for name in HARMLESS}
    figures = [any_of("abcde", "blamed", "any of 5 faults of 1 ms (2% of p99) blamed")]
    yield Cell("slight faults", slight, figures)
    figures = [any_of("a", "cleared", "tenfold in one window of ten, cleared")]
    yield Cell("rare harm", {"a": Fault(scale=10, every=10)}, figures, settings={"blocks": 10})


def _other_services():
    yield Cell("batching server", MIXED, USUAL, Batched(), MINUTE)
    yield Cell("synchronised cameras", MIXED, USUAL, Cameras(synchronised=True), MINUTE)
    yield Cell("staggered cameras", MIXED, USUAL, Cameras(), MINUTE)
    faults = HARMLESS | {"a": Fault(stall_s=0.3), "b": Fault(scale=1.5)}
    figures = [false_blame("cde"), any_of("a", "blamed", "a 300 ms stall found"), found("b"), CLEARED]
    yield Cell("10 s streams", faults, figures, Stream(length_s=10, rate=5, gap_ms=50), runs=100)


def _judged(name, workload, harms, **options):
    """`harms` gives some faults, each with an SLO that it breaks. The others of a to e do nothing."""
    harmful, harmless = "".join(harms), [each for each in HARMLESS if each not in harms]
    during = ("control", *HARMLESS)
    objectives = [slo("api", *limit, during=during) for _, limit in harms.values()]
    breached = set(zip(objectives, harmful, strict=True))

    def slos(verdict, is_breached):
        def count(trial):
            own = [each for each in trial.slos if (each.objective, each.condition) in breached]
            calm = [each for each in trial.slos if each.condition not in harms]
            return [any(each.verdict == verdict for each in (own if is_breached else calm))]

        return count

    figures = [
        Figure("a breached SLO passed", slos("pass", True), at_most=0.01),
        Figure("an SLO failed in control or a harmless fault", slos("fail", False)),
        any_of(harmful, "cleared", "a harmful fault cleared", at_most=0.02),
        false_blame(harmless, at_most=0.05),
        each_of(harmful, "blamed", "harmful faults found"),
        each_of(harmless, "cleared", "a harmless fault cleared"),
    ]
    faults = HARMLESS | {fault: harm for fault, (harm, _) in harms.items()}
    return Cell(name, faults, figures, workload, {"objectives": objectives} | options, runs=400)


def _real_traffic():
    chat = Stream(rate=4, length_s=3, longest_s=15, timeout_s=120)
    harms = {
        "a": (Fault(stall_s=1.2), ("max_gap", 99, 1000)),
        "b": (Fault(stall_s=0.01, stall_from_s=1, cuts_streams=True, every=4), ("failed", None, 0.01)),
        "c": (Fault(add_ms=300), ("ttft", 90, 300)),
    }
    yield _judged("long streams at 4/s", chat, harms)
    yield _judged("TPOT only", chat, {"a": (Fault(pace=1.3), ("tpot", 95, 30))})
    rare = Fault(add_ms=2000, share=0.003)
    fast = Unary(rate=500, service_ms=0.5, timeout_s=5)
    yield _judged("p99.9 only", fast, {"a": (rare, ("latency", 99.9, 100))})


def _rules():
    lingering = HARMLESS | {"a": Fault(add_ms=300, lingers_s=2.5)}
    yield Cell("carry-over", lingering, [CARRY_OVER, false_blame("bcde"), CLEARED, OVERLOADED])
    lossy = MIXED | {"a": Fault(failing=0.03)}
    figures = [false_blame("de"), any_of("a", "blamed", "3 points more failures found"), found("b"), VALID]
    yield Cell("2% background errors", lossy, figures, Unary(failing=0.02), MINUTE)
    for load in (80, 95, 110):
        busy = Unary(service_ms=load / 20)
        yield Cell(f"server at {load}% load", {}, [OVERLOADED], busy, {"duration_s": 60})
    hiccups = {"hiccups_ms": (2, 15)}
    figures = [VALID, false_blame("de"), found("b"), found("c"), MISCLEARED]
    yield Cell("our hiccups of 2-15 ms", MIXED, figures, STEADY_P99, hiccups)
    figures = [any_of("abcd", "blamed", "any of 4 faults that only make us lag blamed")]
    yield Cell("faults that starve us", STARVING, figures, STEADY_P99, hiccups)
    yield Cell("timeline, harmless", HARMLESS, [COINCIDED, CHANCE], settings=TIMELINE)
    figures = [any_of(name, "coincided", f"+{MIXED[name].scale - 1:.0%} coincided") for name in "bc"]
    yield Cell("timeline", MIXED, figures, settings=TIMELINE)


CELLS = {
    cell.name: cell
    for cells in (_until_decided, _reference, _other_services, _real_traffic, _rules)
    for cell in cells()
}
