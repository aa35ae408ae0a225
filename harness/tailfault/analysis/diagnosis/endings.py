"""How the requests that failed came to their end."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from tailfault.analysis.arrays import Span
from tailfault.analysis.diagnosis.symptoms import Change, Ending
from tailfault.analysis.ledger import Ledger
from tailfault.records import NEVER_CONNECTED, Outcome

_REFUSALS = (429, 503)
_MOST_LOOKED_AT = 20_000


def endings(ledger: Ledger, control: Sequence[Span], fault: Sequence[Span]) -> dict[Ending, Change]:
    """Each as a share of the requests among which the ledger counts the failures."""
    usual, found = _shares(ledger, control), _shares(ledger, fault)
    return {ending: Change(usual.get(ending, 0), share) for ending, share in found.items()}


def _shares(ledger: Ledger, spans: Sequence[Span]) -> dict[Ending, float]:
    traffic, (failed, among) = ledger.traffic, ledger.failures.total(spans)
    rows = traffic.rows[ledger.failures.rows_in(spans)[:: 1 + failed // _MOST_LOOKED_AT]]
    if not len(rows):
        return {}
    columns = (traffic.records[name].take(rows) for name in ("outcome", "status", "error"))
    counted = Counter(map(_ending, *columns))
    return {ending: count / len(rows) * failed / among for ending, count in counted.items()}


def _ending(outcome: str, status: float, error: str | None) -> Ending:
    said = "" if pd.isna(error) else str(error).lower()
    if outcome == Outcome.HTTP_ERROR and status in _REFUSALS:
        return "refused"
    if outcome == Outcome.CONNECT_ERROR:
        if "refused" in said:
            return "refused"
        return (
            "unreachable"
            if any(words in said for words in ("unreachable", "no route", "is down"))
            else "error"
        )
    if outcome in (Outcome.CONNECTION_LOST, Outcome.STREAM_CUT):
        return "cut"
    if outcome == Outcome.TIMEOUT:
        return "never_connected" if said == NEVER_CONNECTED else "timed_out"
    return "error"
