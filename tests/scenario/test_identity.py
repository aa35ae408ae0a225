import hashlib
import json

import pytest

from tailfault.scenario import identity
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan

API = {"kind": "http", "url": "http://127.0.0.1:8000/v1", "rate": "50/s", "method": "POST"}


def identify(folder, api=(), body=b"one", seed=1, request_s=0.0, **sections):
    folder.mkdir()
    (folder / "body.bin").write_bytes(body)
    written = {
        "workloads": {"api": {**API, "body_file": "body.bin", **dict(api)}},
        "faults": {"slow": {"kind": "delay", "link": "wan", "delay": "20ms"}},
    }
    (folder / "scenario.yaml").write_text(json.dumps(written | sections))
    plan = make_plan(load_scenario(folder / "scenario.yaml"), seed, request_s)
    return identity.settings_of(plan) | identity.inputs_of(plan.scenario)


def test_where_and_when_it_runs_is_no_difference(tmp_path):
    slos = [{"workload": "api", "latency": "1s"}]
    elsewhere = identify(
        tmp_path / "b", {"url": "http://127.0.0.2:9/v1"}, seed=2, request_s=2, name="b", slos=slos
    )

    assert identify(tmp_path / "a") == elsewhere
    assert elsewhere["workloads.api.body_file"] == hashlib.sha256(b"one").hexdigest()


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"load": "2x"}, "load"),
        ({"body": b"two"}, "workloads.api.body_file"),
        ({"api": {"url": "http://127.0.0.1:8000/v2"}}, "workloads.api.url"),
        ({"schedule": {"window": "3s"}}, "schedule.window"),
        ({"faults": {"slow": {"kind": "delay", "link": "wan", "delay": "30ms"}}}, "faults.slow.delay"),
    ],
)
def test_a_change_shows_under_its_own_key(tmp_path, change, key):
    before, after = identify(tmp_path / "a"), identify(tmp_path / "b", **change)

    assert [each for each in after if after[each] != before.get(each)] == [key]


def test_no_secret_or_path_is_kept(tmp_path):
    api = {"url": "http://127.0.0.1/?api_key=hunter2", "headers": {"Authorization": "Bearer hunter2"}}
    faults = {"own": {"kind": "command", "link": "wan", "start": "true --token hunter2", "stop": "true"}}

    kept = json.dumps(identify(tmp_path / "a", api, faults=faults))

    assert "hunter2" not in kept
    assert str(tmp_path) not in kept


def test_a_folder_is_known_by_its_names_and_contents_even_when_large(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "MOST_BYTES_READ", 16_384)
    (tmp_path / "a.jpg").write_bytes(bytes(100_000))
    digests = [identity.digest_of(tmp_path)]
    (tmp_path / ".DS_Store").write_text("x")
    assert identity.digest_of(tmp_path) == digests[0]

    for content in (bytes(99_999) + b"x", bytes(100_001)):
        (tmp_path / "a.jpg").write_bytes(content)
        digests.append(identity.digest_of(tmp_path))
    (tmp_path / "a.jpg").rename(tmp_path / "b.jpg")

    assert len({*digests, identity.digest_of(tmp_path)}) == 4
