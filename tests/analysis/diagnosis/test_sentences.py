"""Whatever the evidence, the words are whole and the parts add up."""

import math
from dataclasses import fields
from typing import get_args

from hypothesis import given, settings
from hypothesis import strategies as st

from tailfault.analysis.diagnosis.account import account_for
from tailfault.analysis.diagnosis.clues import clues
from tailfault.analysis.diagnosis.sentences import explain, gist
from tailfault.analysis.diagnosis.symptoms import (
    UNKNOWN,
    Difference,
    FailureKind,
    ReportedHarm,
    Symptoms,
    Wait,
)
from tailfault.analysis.diagnosis.telemetry import SERIES
from tests.draws import draws

_LEVELS = st.sampled_from([0, 0.005, 0.5, 1, 30, 250, 5000])
_CHANGES = st.just(UNKNOWN) | st.builds(
    Difference, _LEVELS | st.just(math.nan), _LEVELS, st.just("somewhere")
)
_SYMPTOMS = st.builds(
    Symptoms,
    **{each.name: _CHANGES for each in fields(Symptoms) if each.type is Difference},
    series=st.dictionaries(st.sampled_from(SERIES), _CHANGES),
    wait=st.sampled_from(get_args(Wait)),
    harm=st.builds(ReportedHarm, st.just("ttft"), st.just("p99 TTFT"), _CHANGES, _CHANGES),
    endings=st.dictionaries(st.sampled_from(get_args(FailureKind)), _CHANGES),
    large_alone_stall=st.sampled_from([None, "requests", "answers"]),
    one_packet=st.booleans(),
    proxied=st.booleans(),
    overfills_buffer=st.booleans(),
    all_stalled=st.booleans(),
    rtt_of=st.sampled_from(["sockets", "uploads", "handshakes", "server"]),
)


@settings(derandomize=True, max_examples=draws(300), deadline=None)
@given(_SYMPTOMS)
def test_any_evidence_gives_words_without_a_hole_and_never_more_time_than_was_added(seen):
    account = account_for(seen)

    assert sum(account.parts_ms.values()) + account.own_lag_ms <= account.added_ms + 1e-6
    assert all(ms > 0 for ms in account.parts_ms.values())
    assert not {"nan", "None", "inf"} & set(
        explain(seen, account).replace(".", " ").replace(":", " ").split()
    )
    assert all(clue.moved for clue in clues(seen, account) if clue.supports)
    assert gist(seen, account) in explain(seen, account)
    assert (" was spent " in gist(seen, account)) or account.mechanism not in account.parts_ms
