"""How the requests that failed came to their end."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from tailfault.analysis.diagnosis.symptoms import Change, Ending
from tailfault.analysis.measure.ledger import Ledger
from tailfault.analysis.stats.arrays import Span
from tailfault.records import NEVER_CONNECTED, Outcome

_ANSWERED = (Outcome.HTTP_ERROR, Outcome.BAD_RESPONSE, Outcome.STREAM_ERROR, Outcome.STREAM_EMPTY)
_REFUSALS, _GATEWAYS, _UPLOAD_TIMED_OUT = (429, 503), (502, 504), 408
_PROXIES_WORDS = ("upstream", "no server is available", "no available server")
"""Envoy, HAProxy and Traefik answer 503 when they can't reach a server."""
_NO_ROUTE = ("unreachable", "no route", "is down")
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
    if outcome in _ANSWERED and not pd.isna(status):
        return _of_an_answer(status, said)
    if outcome == Outcome.CONNECT_ERROR and "refused" in said:
        return "refused"
    if outcome == Outcome.CONNECT_ERROR and any(words in said for words in _NO_ROUTE):
        return "unreachable"
    if outcome in (Outcome.CONNECTION_LOST, Outcome.STREAM_CUT):
        return "cut"
    if outcome == Outcome.TIMEOUT:
        return "never_connected" if said == NEVER_CONNECTED else "timed_out"
    return "other"


def _of_an_answer(status: float, said: str) -> Ending:
    if status in _GATEWAYS or (status == 503 and any(words in said for words in _PROXIES_WORDS)):
        return "gateway"
    if status == _UPLOAD_TIMED_OUT:
        return "timed_out"
    return "refused" if status in _REFUSALS else "failed"
