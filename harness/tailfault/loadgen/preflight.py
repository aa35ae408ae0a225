"""What one trial request shows about a workload before any load is sent."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tailfault.records import Outcome
from tailfault.workloads.traffic import PromptSizes, Traffic

_TOO_LONG = re.compile(
    r"context[ _](?:length|size|window)|maximum model length|too long|max_new_tokens", re.I
)
_LIMIT = re.compile(
    r"(?:context[ _](?:length|size|window)|maximum model length|must be <=|less than)\D{0,12}(\d{2,9})", re.I
)
_PROMPT_COUNT = re.compile(
    r"request \((\d{1,9}) tokens|(\d{1,9}) (?:in the messages|input tokens|`inputs`)|resulted in (\d{1,9})"
)
_COUNTS_OUTPUT = re.compile(r"completion|max_tokens|max_new_tokens|output tokens")


class Selector(NamedTuple):
    """Tells one workload's packets from all others."""

    address: str
    port: int
    source_ports: tuple[int, int] | None
    """The lowest and the highest, where another workload shares the address and port."""


@dataclass(frozen=True)
class Preflight:
    outcome: Outcome
    status: int | None
    message: str | None
    latency_s: float
    ttft_s: float | None
    notes: tuple[str, ...]
    selector: Selector | None
    """None only when the host's name could not be resolved."""


def read_preflight(result: Mapping[str, Any], traffic: Traffic) -> Preflight:
    outcome = Outcome(result["outcome"])
    notes = []
    if traffic.prompt_sizes and outcome is not Outcome.OK and _TOO_LONG.search(result["message"]):
        notes.append(context_note(result["message"], traffic.prompt_sizes))
    if traffic.streams and outcome is Outcome.OK and not result["has_usage"]:
        notes.append("The server reports no token usage, so each chunk of a stream is counted as one token.")
    selector = None
    if result["address"]:
        ports = result["source_ports"]
        selector = Selector(result["address"][0], result["address"][1], ports and (ports[0], ports[1]))
    return Preflight(
        outcome=outcome,
        status=result["status"],
        message=result["message"],
        latency_s=result["latency_s"],
        ttft_s=result["ttft_s"],
        notes=tuple(notes),
        selector=selector,
    )


def context_note(refusal: str, sizes: PromptSizes) -> str:
    """How many prompts won't fit, judged from the server's refusal of the longest."""
    total = len(sizes.prompt_tokens)
    longest = int(sizes.prompt_tokens.max())
    advice = "Give the server a longer context, or use shorter prompts."
    limit = _LIMIT.search(refusal)
    if limit is None:
        count = int((sizes.prompt_tokens == longest).sum())
        return (
            f"At least {count:,} of the {total:,} {sizes.noun} won't fit: the server refused the longest, of "
            f"about {longest:,} tokens, without naming its limit. {advice}"
        )
    needed = sizes.prompt_tokens.astype(np.float64)
    # The server's own count of the longest prompt corrects our estimate of them all.
    if counted := _PROMPT_COUNT.search(refusal):
        needed *= int(next(filter(None, counted.groups()))) / longest
    if _COUNTS_OUTPUT.search(refusal):
        needed += sizes.output_tokens
    count = max(1, int((needed > int(limit[1])).sum()))
    return (
        f"About {count:,} of the {total:,} {sizes.noun} won't fit the server's context of "
        f"{int(limit[1]):,} tokens. {advice}"
    )
