"""A locustfile runs as it is, and every request of its users gets one record."""

import csv
import subprocess
import sys
import time

import pytest
from pydantic import ValidationError

from tailfault.errors import BadInput
from tailfault.loadgen.locust.locustfile.connections import AllowedHosts
from tests.loadgen.driving import job, run
from tests.loadgen.server import DONE, FINISH, token

SHOP = """
import sys, time
from locust import FastHttpUser, HttpUser, User, constant, events, task
from beside import PATH

print('{"type": "error", "message": "only a print"}', flush=True)
assert sys.stdin.read() == ""
heard = []

@events.init_command_line_parser.add_listener
def _(parser):
    parser.add_argument("--shelf", default="top")

events.init.add_listener(lambda environment, **_: heard.append(environment.parsed_options.shelf))
events.test_start.add_listener(lambda **_: heard.append("started"))

class Slow(HttpUser):
    host = "http://overridden.test"
    wait_time = constant(0.05)

    @task
    def browse(self):
        self.client.get(f"{PATH}/{'-'.join(heard)}")
        self.client.get("/missing?key=hunter2")

class Fast(FastHttpUser):
    wait_time = constant(0.05)

    @task
    def check(self):
        with self.client.get("/fast", catch_response=True) as answer:
            answer.failure("no good: /fast?key=hunter2")

class Own(User):
    wait_time = constant(0.05)

    @task
    def report(self):
        time.sleep(0.01)
        events.request.fire(request_type="rpc", name="own", response_time=7, response_length=123)
        raise KeyError("price")
"""

WAITING = """
import time
from locust import FastHttpUser, HttpUser, User, constant, task

def wait(user):
    user.client.get("/")

class Slow(HttpUser):
    tasks, wait_time = [wait], constant(60)

class Fast(FastHttpUser):
    tasks, wait_time = [wait], constant(60)

class Own(User):
    tasks = [lambda user: time.sleep(60)]
"""


def users_job(folder, source, duration_s=1.0, **settings):
    (folder / "shop.py").write_text(source)
    return job("shop", duration_s, kind="locustfile", file=folder / "shop.py", **settings)


def test_every_kind_of_user_runs_unchanged_beside_an_open_loop(generator, serve, tmp_path):
    server = serve(lambda call: call.reply(status=404 if "missing" in call.line else 200))
    (tmp_path / "beside.py").write_text("PATH = '/shelf'")
    address = ("127.0.0.1", server.port)
    jobs = [
        users_job(tmp_path, SHOP, 1.5, address=address, url="http://shop.test:81", users=3),
        job("probe", 1.5, url=f"{server.url}/probe", rate="20/s"),
    ]
    trials = generator.preflight(jobs)
    result = run(generator, jobs)

    shop, paths = result.of("shop"), [call.line.split()[1] for call in server.calls]
    assert len(result.of("probe")) == len(jobs[1].traffic.due_s)
    assert shop.groupby(["outcome", "status"]).size().to_dict() == {
        ("ok", 200): paths.count("/shelf/top-started"),
        ("http_error", 404): paths.count("/missing?key=hunter2"),
        ("bad_response", 200): paths.count("/fast"),
    }
    assert set(shop.error.dropna()) == {"HTTP 404", "no good: /fast?REDACTED"}
    assert set(shop.query("bytes_received == 123").latency_ms.round(3)) == {7}
    browsed = [call.at - result.zero for call in server.calls if "shelf" in call.line]
    sent = shop.query("outcome == 'ok' and status == 200")
    assert (sent.due_s < browsed).all() and sent.due_s.min() >= 0
    for call in server.calls:
        name = "probe" if "/probe" in call.line else "shop"
        lowest, highest = trials[name].selector.source_ports
        assert lowest <= call.peer_port <= highest
        assert name == "probe" or call.headers["host"] == "shop.test:81"
    assert trials["shop"].selector.source_ports[1] < trials["probe"].selector.source_ports[0]
    (notice,) = [notice for update in result.updates for notice in update.notices]
    assert notice.endswith(f"shop.py:{len(SHOP.splitlines())}: KeyError: 'price'")


@pytest.mark.parametrize(
    ("answer_s", "stop", "expected"),
    [(1.2, False, "ok"), (30, False, "timeout"), (30, True, "interrupted")],
)
def test_requests_in_flight_at_the_end_each_get_an_outcome(
    generator, serve, tmp_path, answer_s, stop, expected
):
    server = serve(lambda call: (time.sleep(answer_s), call.reply()))
    jobs = [users_job(tmp_path, WAITING, url=server.url, users=3, timeout="2s")]
    generator.preflight(jobs)
    result = run(generator, jobs, actions=[(0.9, generator.stop)] if stop else [])
    assert sorted(result.requests.outcome) == sorted([expected, expected, "interrupted"])
    assert result.updates[-1].failure is None


def test_a_file_that_cannot_be_imported_is_named_by_line(generator, serve, tmp_path):
    (tmp_path / "beside.py").write_text("\n\nimport no_such_library\n")
    jobs = [users_job(tmp_path, "import beside", url=serve(None).url)]
    with pytest.raises(
        BadInput, match=r"beside\.py:3: ModuleNotFoundError: No module named 'no_such_library'"
    ):
        generator.preflight(jobs)


STREAMS = """
from locust import FastHttpUser, HttpUser, constant

def read(user):
    with user.client.get("/", stream=True, catch_response=True) as answer:
        list(answer.iter_content(1))

def stumble(user):
    with user.client.get("/", stream=True, catch_response=True):
        raise ValueError("no token")

class Slow(HttpUser):
    tasks, wait_time = [read], constant(60)

class Fast(FastHttpUser):
    tasks, wait_time = [read], constant(60)

class Clumsy(HttpUser):
    tasks, wait_time = [stumble], constant(60)
"""

CARELESS = """
import os, gevent
from locust import HttpUser, User, constant, events, task

os.environ["SHOP_API_KEY"] = "from-the-environment"

class Shopper(HttpUser):
    wait_time = constant(60)

    @task
    def buy(self):
        with self.client.get("/", headers={"X-Api-Key": "from-a-header"}, catch_response=True) as answer:
            answer.failure("denied from-a-header from-the-environment")
        events.request.fire(request_type="METRIC", name="tokens", response_time=0, response_length=40)

def report():
    while True:
        events.request.fire(request_type="rpc", name="own", response_time=1, response_length=1)
        gevent.sleep(0.1)

class Delegating(User):
    tasks = [lambda user: gevent.spawn(report).join()]
"""

LEAVING = """
from locust import HttpUser, events, task
from locust.exception import StopUser

class Once(HttpUser):
    @task
    def visit(self):
        self.client.get("/")
        events.request.fire(request_type="TTFT", name="chat", response_time=7, response_length=0)
        raise StopUser
"""

STAYING = """
class Stays(HttpUser):
    wait_time = lambda user: 0.1
    tasks = [lambda user: user.client.get("/")]
"""


def run_users(generator, *described, **settings):
    jobs = [users_job(*described, **settings)]
    generator.preflight(jobs)
    return run(generator, jobs)


def test_a_client_that_holds_up_its_whole_process_is_given_its_timeout(
    generator, serve, tmp_path, monkeypatch
):
    monkeypatch.setattr("tailfault.loadgen.client.locustfile.MAX_SILENCE_S", 0.2)
    source = f"import ctypes\nfrom locust import HttpUser\n{STAYING}"
    source += "    on_start = lambda user: ctypes.PyDLL(None).usleep(700_000)\n"

    result = run_users(
        generator, tmp_path, source, url=serve(lambda call: call.reply()).url, timeout="5s", users=1
    )

    assert result.updates[-1].failure is None and set(result.requests.outcome) == {"ok"}


def test_a_stream_that_stalls_or_breaks_is_a_failure(generator, serve, tmp_path):
    def stall(call):
        call.send(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nfirst")
        time.sleep(30)

    result = run_users(generator, tmp_path, STREAMS, url=serve(stall).url, users=3, timeout="1s")
    assert sorted(result.requests.outcome) == ["bad_response", "timeout", "timeout"]


def test_secrets_metrics_and_invented_dates_stay_out_of_the_records(generator, serve, tmp_path):
    url = serve(lambda call: call.reply()).url
    result = run_users(generator, tmp_path, CARELESS, url=url, users=2, timeout="1s")
    requests = result.requests
    assert list(requests.query("outcome == 'bad_response'").error) == ["denied REDACTED REDACTED"]
    assert set(requests.query("outcome == 'ok'").bytes_received) == {1}
    assert list(requests.query("outcome == 'interrupted'").due_s > 1.5) == [True]
    assert any("METRIC" in notice for update in result.updates for notice in update.notices)


def test_only_chosen_events_count_and_a_run_that_all_users_leave_fails(generator, serve, tmp_path):
    url = serve(lambda call: call.reply()).url
    result = run_users(generator, tmp_path, LEAVING, 20, url=url, users=2, count_only=["TTFT"])
    assert list(result.requests.latency_ms.round(3)) == [7, 7]
    assert "users had stopped" in result.updates[-1].failure


@pytest.mark.parametrize(("fixed_count", "failure"), [(0, "1 of its 2 users had stopped"), (1, "")])
def test_a_load_that_users_have_left_is_not_played_on(generator, serve, tmp_path, fixed_count, failure):
    source = f"{LEAVING}    fixed_count = {fixed_count}\n{STAYING}"
    result = run_users(generator, tmp_path, source, url=serve(lambda call: call.reply()).url, users=2)
    assert (result.updates[-1].failure or "").partition(": ")[2].partition(" after")[0] == failure


@pytest.mark.parametrize(
    ("source", "refusal"),
    [
        ("import os\nos.environ['A_KEY'] = 'hunter22'\nint('hunter22')", r"py:3: ValueError: .*'REDACTED'"),
        ("from tailfault.locust import CameraUser\nclass Gate(CameraUser): pass", "Gate .* `kind: camera`"),
    ],
)
def test_a_refused_file_is_explained_without_its_secrets(generator, serve, tmp_path, source, refusal):
    with pytest.raises(BadInput, match=refusal):
        generator.preflight([users_job(tmp_path, source, url=serve(None).url)])


def test_the_fence_stands_even_if_locust_is_told_not_to_patch(generator, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCUST_SKIP_MONKEY_PATCH", "1")
    source = "import socket\nraise ValueError(socket.socket.connect.__module__)"

    with pytest.raises(BadInput, match=r"ValueError: tailfault\."):
        generator.preflight([users_job(tmp_path, source, url=serve(None).url)])


def test_only_named_hosts_and_loopback_may_be_connected_to():
    book = {"shop.test": "192.0.2.1", "other.test": "192.0.2.2", "localhost": "127.0.0.1"}
    allowed = AllowedHosts(["Shop.test", "192.0.2.9"], lambda host, port: [(2, 1, 6, "", (book[host], port))])
    for name in book:
        allowed.look_up(name, 80)
    for host in ("shop.test", "192.0.2.1", "192.0.2.9", "localhost", "127.0.0.2", "::1"):
        allowed.check(host, 80)
    for host in ("other.test", "192.0.2.2", "::ffff:192.0.2.2"):
        with pytest.raises(PermissionError, match=r"connect to other\.test.*other_hosts"):
            allowed.check(host, 80)


def test_planning_reads_the_file_and_never_runs_it(tmp_path):
    users_job(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not (tmp_path / "ran").exists()
    with pytest.raises(ValidationError, match=r"shop\.py:2: expected ':'"):
        users_job(tmp_path, "\nclass Shopper(HttpUser)\n")
    with pytest.raises(ValidationError, match="builds its own requests"):
        users_job(tmp_path, "", headers={"X-Site": "7"})


def plain_locust(folder, source, url):
    (folder / "locustfile.py").write_text(f"from tailfault.locust import CameraUser, LlmUser\n{source}")
    flags = ["--headless", "-u", "2", "-r", "2", "-t", "3s", "-H", url, "--json", "--csv", "figures"]
    command = [sys.executable, "-m", "locust", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_plain_locust_runs_our_users(serve, tmp_path):
    server = serve(
        lambda call: call.stream(token(), FINISH, DONE) if "chat" in call.line else call.reply(b"{}")
    )
    source = (
        "class Gate(CameraUser): settings = {'cameras': 2, 'fps': 5}\n"
        "class Chat(LlmUser): settings = {'model': 'm', 'rate': '10/s'}\n"
    )
    finished = plain_locust(tmp_path, source, server.url)
    assert finished.returncode == 0, finished.stderr
    with (tmp_path / "figures_stats.csv").open() as figures:
        rows = {(row["Type"], row["Name"]): row for row in csv.DictReader(figures)}
    assert set(rows) == {("POST", "Gate"), ("POST", "Chat"), ("TTFT", "Chat"), ("", "Aggregated")}
    assert rows["", "Aggregated"]["Failure Count"] == "0"


def test_plain_locust_names_a_bad_setting(serve, tmp_path):
    finished = plain_locust(tmp_path, "class Gate(CameraUser): settings = {'timeout': 5}", serve(None).url)
    assert finished.returncode == 2
    assert "Gate: settings.timeout: " in finished.stderr and "Traceback" not in finished.stderr
