"""Streamed chat completions in OpenAI's protocol, at a rate or in the rhythm of a real trace."""

import json
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from tailfault.settings import InputPath, PerSecond, PositiveSeconds
from tailfault.workloads.arrivals import Arrivals, arrive, check_volume, random_stream
from tailfault.workloads.peak import Peak, find_peak, replay
from tailfault.workloads.prompts import MAX_TOKENS, Prompts, generate_prompts, read_prompts
from tailfault.workloads.script import ChatScript
from tailfault.workloads.trace import read_trace
from tailfault.workloads.traffic import Counts, Grid, PromptSizes, Rates, Times, Traffic, column
from tailfault.workloads.workload import Text, Workload, whole_number

DEFAULT_RATE = 10.0
DEFAULT_PEAK_WINDOW_S = 60.0
DEFAULT_MAX_TOKENS = 32
DEFAULT_PROMPT_TOKENS = 256

_GENERATED_PROMPTS = 65
_HEADERS = {"Content-Type": "application/json", "Accept": "text/event-stream"}

Tokens = Annotated[int, whole_number(1, MAX_TOKENS)]


class _Chats(NamedTuple):
    """Who says what, and when. `choice` and `max_tokens` have one number per request."""

    due_s: Times
    prompts: Prompts
    choice: Counts
    max_tokens: Counts
    sizes: PromptSizes
    rhythm: str
    peak_note: str
    notes: tuple[str, ...] = ()


class Llm(Workload):
    kind: Literal["llm"] = "llm"
    timeout: PositiveSeconds = 30.0
    model: Text = "default"
    rate: PerSecond | None = None
    arrivals: Arrivals | None = None
    trace: InputPath | None = None
    peak_window: PositiveSeconds | None = None
    prompts: InputPath | None = None
    prompt_tokens: Tokens | None = None
    max_tokens: Tokens | None = None
    prefix_reuse: bool = False

    @property
    def streams(self) -> bool:
        return True

    def rates(self, load: float) -> Rates:
        peak_rps = self._peak(self.trace).rate if self.trace else self.rate or DEFAULT_RATE
        return Rates(peak_rps, peak_rps * load)

    def traffic(self, name: str, load: float, grid: Grid, seed: int) -> Traffic:
        rate = self.rates(load).offered_rps
        check_volume(name, rate, grid.duration_s)
        random = random_stream(seed, name)
        if self.trace:
            chats = self._from_trace(self.trace, load, grid, random)
        else:
            chats = self._at_rate(load, grid, random)

        base = self._own_path or "/v1"
        path = f"{base}/chat/completions" if base.endswith("/v1") else None
        envelope = self._envelope(name, "POST", path, _HEADERS)

        prompts = chats.prompts
        lengths = prompts.stop - prompts.start
        longest = int(np.argmax(lengths))
        preflight = self._script(envelope.head, prompts, [longest], [chats.sizes.output_tokens[longest]])
        wrapping = len(preflight.request(0)) - lengths[longest]
        planned = len(chats.due_s) > 0
        choice = chats.choice if planned else np.arange(len(prompts))
        max_tokens = chats.max_tokens if planned else chats.sizes.output_tokens
        return Traffic(
            name=name,
            description=(
                f"streamed chat at {rate:,.4g}/s {chats.rhythm}, about {prompts.tokens[choice].mean():,.0f} "
                f"tokens in and {max_tokens.mean():,.0f} out"
            ),
            peak_note=chats.peak_note,
            notes=chats.notes,
            duration_s=grid.duration_s,
            due_s=chats.due_s,
            request_bytes=float(wrapping + lengths[choice].mean()),
            envelope=envelope,
            script=self._script(envelope.head, prompts, chats.choice, chats.max_tokens),
            preflight=preflight,
            timeout_s=self.timeout,
            streams=True,
            prompt_sizes=chats.sizes,
        )

    def _peak(self, trace: Path) -> Peak:
        return find_peak(read_trace(trace), self.peak_window or DEFAULT_PEAK_WINDOW_S)

    def _at_rate(self, load: float, grid: Grid, random: np.random.Generator) -> _Chats:
        peak_rps, offered_rps = self.rates(load)
        arrivals = self.arrivals or "poisson"
        due_s = arrive(arrivals, offered_rps, grid.duration_s, random)
        if self.prompts:
            prompts = read_prompts(self.prompts)
        else:
            spread = np.linspace(0.5, 1.5, _GENERATED_PROMPTS) * (self.prompt_tokens or DEFAULT_PROMPT_TOKENS)
            prompts = generate_prompts(np.ceil(spread).astype(np.int64), random)
        max_tokens = self.max_tokens or DEFAULT_MAX_TOKENS
        return _Chats(
            due_s,
            prompts,
            choice=_in_shuffled_order(len(prompts), np.arange(len(due_s)), random),
            max_tokens=np.full(len(due_s), max_tokens),
            sizes=PromptSizes("prompts", prompts.tokens, np.full(len(prompts), max_tokens)),
            rhythm=f"with {arrivals} arrivals",
            peak_note=f"the rate as given, {peak_rps:,.6g}/s",
        )

    def _from_trace(self, path: Path, load: float, grid: Grid, random: np.random.Generator) -> _Chats:
        trace, peak = read_trace(path), self._peak(path)
        due_s, turns = replay(peak, load, grid, random)
        rows = turns % len(peak.offsets_s)
        output_tokens = np.clip(trace.output_tokens[peak.rows], 1, self.max_tokens)
        notes = _rate_notes(len(due_s) / grid.duration_s, peak.rate * load, grid)
        if self.prompts:
            prompts = read_prompts(self.prompts)
            choice = _in_shuffled_order(len(prompts), turns, random)
            sizes = PromptSizes("prompts", prompts.tokens, np.full(len(prompts), int(output_tokens.mean())))
        else:
            prompts = generate_prompts(np.maximum(trace.prompt_tokens[peak.rows], 1), random)
            choice = rows
            sizes = PromptSizes("trace rows in the peak stretch", prompts.tokens, output_tokens)
            notes += ("Prompts are filler at one short word a token, so their token counts are approximate.",)
        if len(peak.offsets_s) == len(trace.at_ns):
            stretch = f"all {peak.length_s:,.6g} s of {path.name}"
        else:
            stretch = f"the busiest {peak.length_s:,.6g} s of {path.name}, from {peak.began_s:,.1f} s in"
        peak_note = f"{len(peak.offsets_s):,} requests in {stretch}"
        return _Chats(due_s, prompts, choice, output_tokens[rows], sizes, "from a trace", peak_note, notes)

    def _script(
        self, head: bytes, prompts: Prompts, choice: Counts | list[int], max_tokens: Counts | list[int]
    ) -> ChatScript:
        opening = (
            f'{{"model":{json.dumps(self.model)},"stream":true,"stream_options":{{"include_usage":true}},'
            '"messages":[{"role":"user","content":"'
        )
        start, stop = column(prompts.start[choice]), column(prompts.stop[choice])
        tagged = not self.prefix_reuse
        return ChatScript(head, opening.encode(), prompts.text, start, stop, column(max_tokens), tagged)

    @model_validator(mode="after")
    def _has_one_source_of_each(self) -> Self:
        if self.trace and (self.rate or self.arrivals):
            key = "rate" if self.rate else "arrivals"
            raise ValueError(f"has both `trace` and `{key}`; a trace says when requests come, so keep one")
        if self.peak_window and not self.trace:
            raise ValueError("`peak_window` finds the peak of a `trace`, and there is none; remove it")
        if self.prompt_tokens and (self.prompts or self.trace):
            key = "prompts" if self.prompts else "trace"
            raise ValueError(f"has both `prompt_tokens` and `{key}`, which each size the prompts; keep one")
        return self


def _in_shuffled_order(prompts: int, turns: Counts, random: np.random.Generator) -> Counts:
    """Every prompt is used once before any comes again."""
    return random.permutation(prompts)[turns % prompts]


def _rate_notes(played_rps: float, offered_rps: float, grid: Grid) -> tuple[str, ...]:
    if abs(played_rps / offered_rps - 1) <= 0.1:
        return ()
    if grid.slot_s is None:
        cause = "the run covers only part of a lap of the trace's peak stretch"
    else:
        cause = "no slice of the trace that puts a request in every window comes nearer"
    return (f"The run plays {played_rps:,.3g} requests a second rather than {offered_rps:,.3g}: {cause}.",)
