"""One request hangs under a long timeout, while two minutes of others finish, and then the run ends."""

import base64

import numpy as np
import pytest

from tailfault.analysis.conditions import History
from tailfault.loadgen import packed
from tailfault.loadgen.tally import Tally
from tailfault.loadgen.worker_client import WorkerClient
from tailfault.records import Outcome
from tailfault.store.model import Ending, Objective
from tailfault.store.reader import open_run
from tailfault.store.writer import RunWriter
from tests.loadgen.driving import job
from tests.store.folders import MANIFEST

END_S = 120
HUNG = 3
"""The request that is due at 3 s. One is due every second."""


class ScriptedWorker:
    name, gone = "the generator", False

    def __init__(self):
        self.messages = []

    def report(self, now_s, settled_s, ended):
        """`ended` gives the outcome of each request that has just ended, by its number."""
        records = b""
        for index, outcome in ended.items():
            known = {"workload": 0, "index": index, "outcome": packed.OUTCOME_CODES[outcome], "lag_ms": 0}
            known["latency_ms"] = (now_s - index) * 1e3
            fields = packed.REQUEST_FIELDS.items()
            records += packed.REQUEST.pack(
                *(known.get(name, np.nan if code in "df" else -1) for name, code in fields)
            )
        batch = {"type": "batch", "requests": base64.b64encode(records), "gaps": "", "last": False}
        batch |= {name: [] for name in ("unsent", "errors", "stages", "sent_s")}
        self.messages = [batch | {"lags": [(now_s, 0.1)], "settled_s": settled_s}]

    def drain(self):
        return self.messages


def played(folder, late=None, objectives=()):
    """The open writer. `late` gives, by second, what else ends then."""
    traffic = job("api", 200, url="http://127.0.0.1:9", rate="1/s", arrivals="constant").traffic
    traffic.due_s[:] = np.arange(200)
    worker, late = ScriptedWorker(), late or {}
    client = WorkerClient(worker, "generator")
    client.tally = Tally([traffic], [np.arange(200)])
    writer = RunWriter(folder, MANIFEST.model_copy(update={"duration_s": 200, "objectives": objectives}), "")
    hung = {HUNG, *(index for ended in late.values() for index in ended)}
    for second in range(END_S):
        ended = ({} if second in hung else {second: Outcome.OK}) | late.get(second, {})
        hung -= {index for index, outcome in ended.items() if outcome is Outcome.OK}
        worker.report(second + 0.5, min([second + 0.5, *hung]), ended)
        harvest = client.poll()
        writer.add_requests(harvest.requests)
        writer.settle(harvest.settled_s, harvest.listed_s, harvest.waiting)
    return writer


def judged(folder):
    run = open_run(folder)
    assert list(run.requests.due_s) == list(range(END_S))
    return History.of(run).horizon_s, run.requests.outcome[HUNG], run.ending.notes


def test_after_a_kill_the_hung_request_is_a_timeout_and_the_rest_are_judged(tmp_path):
    writer = played(tmp_path)
    live = judged(tmp_path)
    writer.close()

    note = "api: 1 of its requests had waited over 30 s when the run ended, and counts as timed out."
    assert live == judged(tmp_path) == (89.5, "timeout", (note,))
    assert open_run(tmp_path).requests.latency_ms[HUNG] == 116_500


def test_so_it_is_after_a_stop(tmp_path):
    played(tmp_path, {END_S - 1: {HUNG: Outcome.INTERRUPTED}}).finish(Ending(how="interrupted"))
    assert judged(tmp_path)[:2] == (89.5, "timeout")


def test_one_that_is_answered_in_the_end_keeps_its_own_record(tmp_path):
    played(tmp_path, {100: {HUNG: Outcome.OK}}).close()
    assert judged(tmp_path) == (119.5, "ok", ())


def test_nothing_is_assumed_where_another_succeeded_after_half_as_long(tmp_path):
    played(tmp_path, {70: {10: Outcome.OK}}).close()
    assert judged(tmp_path) == (HUNG, "interrupted", ())


@pytest.mark.parametrize(
    ("metric", "percentile", "limit"), [("failed", None, 0), ("ttft", 99, 500), ("latency", 99, 150_000)]
)
def test_nor_where_a_late_answer_could_have_kept_an_slo(tmp_path, metric, percentile, limit):
    slo = Objective(workload="api", metric=metric, percentile=percentile, limit=limit, during=("control",))
    played(tmp_path, objectives=(slo,)).close()
    assert judged(tmp_path) == (HUNG, "interrupted", ())
