"""The tokens of a made-up run's streams, and what a worker would have recorded of them."""

import numpy as np
import pandas as pd

_STALLED = 1e-9


def stream(luck, requests, workload, episodes, edges_s):
    """Adds the streams' columns to `requests`, whose latency is the first token's. Gives the gaps."""
    columns = ["ttft_ms", "last_token_ms", "tpot_ms", "max_gap_ms", "output_tokens"]
    requests[columns] = np.nan
    rows = np.flatnonzero(requests.outcome == "ok")
    requests["first_answer_ms"], requests["input_tokens"] = requests.ttft_ms, 100
    if not len(rows):
        return pd.DataFrame()
    due_s, ttft_ms = requests.due_s.to_numpy()[rows], requests.latency_ms.to_numpy()[rows]
    first_s = due_s + ttft_ms / 1000
    owner, since_s, until_s = _waits(luck, due_s, first_s, workload, episodes)
    fatal = np.zeros(len(owner), bool)
    for window, fault in episodes:
        if fault.cuts_streams:
            at_s = window.start_s + fault.stall_from_s
            cut = (since_s < at_s) & (until_s >= at_s) & ~fatal
            until_s[cut], fatal[cut] = at_s + fault.stall_s, True
            left = ~np.isin(owner, owner[cut]) | (since_s < at_s)
            owner, since_s, until_s, fatal = (each[left] for each in (owner, since_s, until_s, fatal))

    gap_ms = 1000 * (until_s - since_s)
    began_s = since_s + np.minimum(gap_ms, 2 * workload.gap_ms) / 1000
    stretch = np.searchsorted(edges_s, began_s, "right")
    starts = np.flatnonzero((np.diff(owner, prepend=-1) != 0) | (np.diff(stretch, prepend=-1) != 0))
    sizes, ranked = np.diff(starts, append=len(owner)), np.where(fatal, np.inf, gap_ms)
    longest = np.flatnonzero(ranked == np.repeat(np.maximum.reduceat(ranked, starts), sizes))
    longest = longest[np.searchsorted(longest, starts)]
    last_token_s = np.where(fatal, since_s, until_s)
    gaps = {
        "workload": requests.workload.iloc[0],
        "due_s": due_s[owner[starts]],
        "began_s": began_s[longest],
        "gap_ms": gap_ms[longest],
        "fatal": fatal[longest],
        "since_s": since_s[starts],
        "until_s": last_token_s[starts + sizes - 1],
        "tokens": (sizes - fatal[longest]).astype(float),
    }

    firsts = np.flatnonzero(np.diff(owner, prepend=-1))
    lasts = np.append(firsts[1:], len(owner)) - 1
    tokens = lasts - firsts + 1 - fatal[lasts]
    requests.loc[rows, columns] = np.column_stack(
        [
            ttft_ms,
            1000 * (last_token_s[lasts] - due_s),
            1000 * (last_token_s[lasts] - first_s) / np.where(tokens, tokens, np.nan),
            np.maximum.reduceat(gap_ms * ~fatal, firsts),
            tokens + 1,
        ]
    )
    requests["first_answer_ms"] = requests.ttft_ms
    requests.loc[rows, "latency_ms"] = 1000 * (until_s[lasts] - due_s)
    requests.loc[rows[fatal[lasts]], "outcome"] = "stream_cut"
    return pd.DataFrame(gaps)


def _waits(luck, due_s, first_s, workload, episodes):
    """Every wait between two tokens: its stream, and when it began and ended."""
    lengths_s = luck("lengths").uniform(
        workload.length_s, workload.longest_s or workload.length_s, len(due_s)
    )
    tokens = np.maximum(1, np.round(1000 * lengths_s / workload.gap_ms)).astype(int)
    pace = luck("pace").lognormal(0, 0.02, len(due_s))
    for window, fault in episodes:
        if fault.of_a_build:
            lead_in_s = window.washout_end_s - window.handover_s
            pace[(due_s >= window.start_s - lead_in_s) & (due_s < window.handover_s)] *= fault.pace
    owner, firsts = np.repeat(np.arange(len(due_s)), tokens), np.cumsum(tokens) - tokens
    work_s = workload.gap_ms / 1000 * pace[owner] * luck("tokens").lognormal(0, 0.08, len(owner))
    done_s = np.cumsum(work_s)
    at_s, progress_s = _clock(episodes)
    done_s += (np.interp(first_s, at_s, progress_s) - (done_s - work_s)[firsts])[owner]
    until_s = np.interp(done_s, progress_s, at_s)
    since_s = np.roll(until_s, 1)
    since_s[firsts] = first_s
    return owner, since_s, until_s


def _clock(episodes):
    """How much of its usual work a stream has got done by each instant."""
    changes = []
    for window, fault in episodes:
        if fault.pace != 1 and not fault.of_a_build:
            changes.append((window.start_s, fault.end_s(window) + fault.lingers_s, 1 / fault.pace))
        if fault.stall_s:
            from_s = window.start_s + fault.stall_from_s
            changes.append((from_s, from_s + fault.stall_s, _STALLED))
    at_s = np.unique([0, 1e5, *(edge_s for change in changes for edge_s in change[:2])])
    speed = np.ones(len(at_s) - 1)
    for start_s, end_s, share in changes:
        speed[(at_s[:-1] >= start_s) & (at_s[:-1] < end_s)] *= share
    return at_s, np.concatenate([[0], np.cumsum(speed * np.diff(at_s))])
