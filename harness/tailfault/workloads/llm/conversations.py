"""Threads scheduled requests into conversations. No request moves, so the load stays open loop."""

import itertools
from collections import deque
from typing import NamedTuple

import numpy as np

from tailfault.workloads.llm.prompts import Prompts
from tailfault.workloads.traffic import Counts, Times


class Threads(NamedTuple):
    """One number per request."""

    choice: Counts
    """Its own message."""
    previous: Counts
    """The turn before it, or -1."""
    tokens: Counts
    """Its whole prompt, if every earlier answer is as long as it can be."""
    cut_short: int = 0
    """How many conversations ended because their next turn would not fit."""


class TurnRules(NamedTuple):
    most_turns: int
    gap_s: float
    context_tokens: float
    opening_tokens: int
    """What a conversation's first prompt gains on its way into the model."""
    turn_tokens: int
    """What each later one gains."""


def thread_by_time(
    due_s: Times, outputs: Counts, prompts: Prompts, order: Counts, rules: TurnRules
) -> Threads:
    """A request continues the conversation that has waited longest, if that has waited long enough."""
    choice, previous, tokens = np.full((3, len(due_s)), -1)
    openers = itertools.cycle(order.tolist())
    waiting: deque[tuple[int, int]] = deque()
    cut_short = 0
    for index, at_s in enumerate(due_s):
        turn = 1
        while turn == 1 and waiting and at_s - due_s[waiting[0][0]] >= rules.gap_s:
            earlier, turns_taken = waiting.popleft()
            message = prompts.next_turn[choice[earlier]]
            answer = max(outputs[earlier], prompts.answer_tokens[choice[earlier]])
            size = tokens[earlier] + answer + prompts.tokens[message] + rules.turn_tokens
            if size + outputs[index] > rules.context_tokens:
                cut_short += 1
            else:
                choice[index], previous[index], tokens[index], turn = message, earlier, size, turns_taken + 1
        if turn == 1:
            choice[index] = next(openers)
            tokens[index] = prompts.tokens[choice[index]] + rules.opening_tokens
        if turn < rules.most_turns and prompts.next_turn[choice[index]] >= 0:
            waiting.append((index, turn))
    return Threads(choice, previous, tokens, cut_short)


def thread_by_session(
    sessions: Counts, passes: Counts, sizes: Counts, outputs: Counts, rules: TurnRules
) -> tuple[Threads, Counts]:
    """Also gives the size of each request's own message: its row's, less the history.

    A row that is too small to hold its session's history begins afresh, as its client must have.
    """
    previous = np.full(len(sizes), -1)
    own = sizes - rules.opening_tokens
    latest: dict[tuple[int, int], tuple[int, int]] = {}
    for index, session in enumerate(zip(passes.tolist(), sessions.tolist(), strict=True)):
        earlier, turns_taken = latest.get(session, (index, 0))
        new = sizes[index] - sizes[earlier] - outputs[earlier] - rules.turn_tokens
        if new > 0 and turns_taken < rules.most_turns:
            previous[index], own[index] = earlier, new
        else:
            turns_taken = 0
        latest[session] = index, turns_taken + 1
    return Threads(np.arange(len(sizes)), previous, sizes), own


def lanes_of(previous: Counts) -> Counts:
    """Numbers the conversations in the order in which they begin."""
    first = np.where(previous < 0, np.arange(len(previous)), previous)
    while not np.array_equal(first[first], first):
        first = first[first]
    return np.unique(first, return_inverse=True)[1].astype(np.int64)
