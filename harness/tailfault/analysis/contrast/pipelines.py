"""Which stage of a pipeline a fault hit, and how much the pipeline multiplied a delay."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailfault.analysis.contrast.stage_blocks import ENDLESS_MS, Blocks, TimeTable
from tailfault.analysis.measure.conditions import History
from tailfault.analysis.measure.stage_times import StageTimes
from tailfault.analysis.measure.subject import Subject
from tailfault.analysis.model.findings import Amplification, PipelineEffect, StageEffect, StageVerdict
from tailfault.analysis.model.summary import Attribution
from tailfault.analysis.stats import randomisation
from tailfault.analysis.stats.arrays import counts
from tailfault.analysis.stats.power import (
    ALPHA,
    FULL_WINDOW,
    MATERIAL_EFFECT,
    MATERIAL_FAILED_SHARE,
    min_blocks,
)
from tailfault.records import call_name
from tailfault.wording import listed

_LEAST_MS = 1.0


@dataclass(frozen=True)
class _Trial:
    """One stage, or the whole pipeline, under one fault."""

    times: list[TimeTable]
    p_values: list[float]
    """For each of `times`; then, for a stage, its failed share and its retries."""

    @classmethod
    def of(cls, blocks: Blocks, stage: StageTimes | None) -> "_Trial":
        times = blocks.times(stage.signal if stage else blocks.subject.ledger.wait)
        tables = [table.log for table in times]
        if stage:
            tables.append(blocks.shares(stage.failed_due_s, stage.signal.at_s))
            tables.append(blocks.shares(stage.retry_due_s, stage.started_due_s))
        return cls(times, randomisation.max_t(tables, blocks.redraws))


def trace_pipelines(
    subjects: Sequence[Subject], rows: Sequence[Attribution], history: History
) -> list[PipelineEffect]:
    """In the order of `rows`. All of a run's stages and amplifications are corrected together."""
    pipelines = {subject.name: subject for subject in subjects if subject.stages}
    rows = [row for row in rows if row.workload in pipelines]
    contrasts = {contrast.condition: contrast for contrast in history.contrasts}
    tests = sum(len(pipelines[row.workload].stages) + 1 for row in rows)
    laid_out = [Blocks.of(pipelines[row.workload], contrasts[row.fault], history, tests) for row in rows]
    trials = [[_Trial.of(blocks, stage) for stage in (*blocks.subject.stages, None)] for blocks in laid_out]
    corrected = iter(randomisation.holm([min(trial.p_values) for own in trials for trial in own]))
    effects = []
    for row, blocks, own in zip(rows, laid_out, trials, strict=True):
        obstacle = _obstacle(row, blocks, history, tests)
        p_values = [next(corrected) for _ in own]
        effect = _effect(row, blocks, own, [None if obstacle else p for p in p_values], history)
        effects.append(effect.model_copy(update={"reason": obstacle}) if obstacle else effect)
    return effects


def _obstacle(row: Attribution, blocks: Blocks, history: History, tests: int) -> str | None:
    if history.manifest.mode != "switchback":
        return "No stage is named: that takes shuffled blocks, and this is a timeline."
    if blocks.subject.problem or not row.packets or len(blocks) < 0.75 * blocks.planned:
        return f"No stage is named. {row.reason}"
    if len(blocks) < (needed := min_blocks(tests)):
        return (
            f"No stage is named: that takes at least {needed} blocks in this run, and it had {len(blocks)}."
        )
    return None


def _effect(
    row: Attribution,
    blocks: Blocks,
    trials: Sequence[_Trial],
    p_values: Sequence[float | None],
    history: History,
) -> PipelineEffect:
    subject, whole = blocks.subject, trials[-1]
    stages = [
        _stage_effect(stage, trial, p_value, whole, blocks, _packets(row, stage, history))
        for stage, trial, p_value in zip(subject.stages, trials, p_values, strict=False)
    ]
    fault = history.manifest.faults.get(row.fault)
    injected_ms = fault.injected_ms if fault else None
    shown = p_values[-1] is not None and p_values[-1] <= ALPHA
    amplified = [
        _amplification(table, injected_ms, blocks)
        for table, p_value in zip(whole.times, whole.p_values, strict=True)
        if injected_ms and shown and p_value <= ALPHA
    ]
    samples = counts(subject.ledger.failures.began_s, blocks.spans or blocks.fault_spans)
    return PipelineEffect(
        workload=row.workload,
        fault=row.fault,
        hit=tuple(stage.stage for stage in stages if stage.verdict == "hit"),
        reason=_reason(stages),
        stages=tuple(stages),
        endpoint=subject.ledger.wait.endpoint,
        end_to_end=tuple(table.figures for table in whole.times),
        worst_request=bool(len(samples) and np.median(samples) < FULL_WINDOW),
        injected_ms=injected_ms,
        amplification=tuple(filter(None, amplified)),
    )


def _packets(row: Attribution, stage: StageTimes, history: History) -> int | None:
    name = call_name(row.workload, stage.name)
    counted = any(name in each.packets for each in history.deliveries.values() if each.fault == row.fault)
    return history.packets(row.fault, name) if counted else None


def _stage_effect(
    stage: StageTimes,
    trial: _Trial,
    p_value: float | None,
    whole: _Trial,
    blocks: Blocks,
    packets: int | None,
) -> StageEffect:
    failed = blocks.pooled_shares(stage.failed_due_s, stage.signal.at_s)
    retries = blocks.pooled_shares(stage.retry_due_s, stage.started_due_s)
    material = [
        *(_is_material(table, overall) for table, overall in zip(trial.times, whole.times, strict=True)),
        *((after or 0) - (before or 0) >= MATERIAL_FAILED_SHARE for before, after in (failed, retries)),
    ]
    verdict: StageVerdict = "not_shown"
    if p_value is None or retries[1] is None:
        verdict = "untested"
    elif p_value <= ALPHA and any(
        big and p <= ALPHA for big, p in zip(material, trial.p_values, strict=True)
    ):
        verdict = "knock_on" if packets == 0 else "hit"
    elif not any(table.sound for table in trial.times):
        verdict = "untested"
    return StageEffect(
        stage=stage.name,
        verdict=verdict,
        p_value=p_value,
        packets=packets,
        times=tuple(table.figures for table in trial.times),
        control_failed_share=failed[0],
        fault_failed_share=failed[1],
        control_retries=retries[0],
        fault_retries=retries[1],
    )


def _is_material(table: TimeTable, overall: TimeTable) -> bool:
    """A streamed stage can outlast the pipeline's TTFT many times over, so the shorter of the two counts."""
    figures = table.figures
    if figures.control_ms is None or figures.added_ms is None:
        return figures.fault_censored and not figures.control_censored
    usual_ms = min(figures.control_ms, overall.figures.control_ms or np.inf)
    return figures.added_ms >= max(_LEAST_MS, MATERIAL_EFFECT * usual_ms)


def _amplification(table: TimeTable, injected_ms: float, blocks: Blocks) -> Amplification | None:
    added_ms = table.figures.added_ms
    if added_ms is None or np.isinf(table.kept_ms).any(axis=1).mean() > 0.25:
        return None
    low_ms = randomisation.lower_limit(table.bounded_ms, blocks.redraws)
    high_ms = randomisation.upper_limit(table.bounded_ms, blocks.redraws)
    if low_ms <= 0:
        return None
    return Amplification(
        percentile=table.percentile,
        factor=added_ms / injected_ms,
        interval=(low_ms / injected_ms, high_ms / injected_ms if high_ms < ENDLESS_MS / 4 else None),
    )


def _reason(stages: Sequence[StageEffect]) -> str:
    reached = [stage for stage in stages if stage.fault_retries is not None]
    hit, knock_on, untested = (
        listed([stage.stage for stage in reached if stage.verdict == verdict])
        for verdict in ("hit", "knock_on", "untested")
    )
    sentences = [f"It hit {hit}." if hit else "No stage was shown to be hit."]
    if knock_on:
        sentences.append(f"It harmed {knock_on}, whose packets it never met.")
    if untested:
        sentences.append(f"tailfault's own lag left {untested} untested.")
    if unreached := [stage.stage for stage in stages if stage not in reached]:
        sentences.append(f"No request got as far as {listed(unreached)}.")
    return " ".join(sentences)
