"""Cameras against Triton itself: every form, its errors and its metrics, from one start of it."""

import hashlib
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.rigs.command import Tailfault
from tests.rigs.networks import SERVER
from tests.rigs.triton import BATCH, GRPC_PORT, HTTP_PORT, METRICS_PORT, triton

HEIGHT, WIDTH = 36, 48
PICTURES = np.random.default_rng(0).integers(0, 256, (3, HEIGHT, WIDTH, 3), np.uint8)
PROTOCOLS = ("json", "binary", "grpc")
TENSORS = {
    "BYTES": {"shape": [1, 1]},
    "FP32": {"shape": [1, 3, HEIGHT, WIDTH]},
    "FP16": {"shape": [1, 3, HEIGHT, WIDTH]},
    "UINT8": {"shape": [1, HEIGHT, WIDTH, 3], "layout": "NHWC"},
}
FORMS = {
    f"{protocol}-{datatype}": {"protocol": protocol, "datatype": datatype, **tensor}
    for protocol in PROTOCOLS
    for datatype, tensor in TENSORS.items()
    if (protocol, datatype) != ("json", "FP16")
}


def camera(model, protocol, **more):
    url = f"http://{SERVER}:{GRPC_PORT if protocol == 'grpc' else HTTP_PORT}"
    common = {"kind": "camera", "cameras": 1, "fps": 2, "frames": "frames", "timeout": "20s", "shape": [1, 1]}
    return common | {"url": url, "model": model, "protocol": protocol, **more}


@pytest.fixture(scope="module")
def server(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    (folder / "frames").mkdir()
    for number, pixels in enumerate(PICTURES):
        Image.fromarray(pixels).save(folder / f"frames/{number}.png")
    inputs = {
        name: (form["datatype"].replace("BYTES", "STRING"), form["shape"][1:]) for name, form in FORMS.items()
    }
    command = Tailfault(folder)
    command.prefix = site.command_prefix()
    with triton(site.prefix("server"), SERVER, folder, inputs) as seen:
        yield SimpleNamespace(tailfault=command, seen=seen, lab=site.lab())
        command.close()


@pytest.fixture(scope="module")
def played(server):
    """One run of every camera at once, with a delay from 2 s to 4 s."""
    together = {"cameras": BATCH, "fps": 1, "sync": "burst"}
    workloads = {
        **{name: camera("witness", input_name=name, **form) for name, form in FORMS.items()},
        **{f"broken-{protocol}": camera("broken", protocol) for protocol in PROTOCOLS},
        **{f"narrow-{protocol}": camera("narrow", protocol, **together) for protocol in PROTOCOLS},
        "half": camera("half", "binary"),
        "chain": camera("chain", "grpc", **together),
    }
    scenario = {
        "lab": server.lab,
        "workloads": workloads,
        "faults": {"slow": {"kind": "delay", "link": "wan", "delay": "100ms"}},
        "schedule": {"duration": "5s", "timeline": [{"fault": "slow", "at": "2s", "for": "2s"}]},
        "telemetry": {"prometheus": {"triton": {"url": f"http://{SERVER}:{METRICS_PORT}", "node": "server"}}},
    }
    server.tailfault.run(scenario, "--yes")
    return SimpleNamespace(
        requests=dict(list(server.tailfault.requests.groupby("workload", observed=True))),
        telemetry=pd.read_parquet(server.tailfault.out / "telemetry.parquet"),
    )


def test_triton_decodes_every_form_through_a_fault(server, played):
    decoded = defaultdict(list)
    for name, digest in map(str.split, server.seen.read_text().splitlines()):
        decoded[name].append(digest)
    for name in FORMS:
        sent = played.requests[name]
        assert set(sent.outcome) == {"ok"}
        assert set(decoded[name]) == {hashlib.sha256(pixels.tobytes()).hexdigest() for pixels in PICTURES}
        assert len(decoded[name]) == len(sent) + 1, "each frame and the preflight, once"
        assert sent[sent.due_s.between(2.4, 3.5)].latency_ms.median() >= 100


def test_an_fp16_output_comes_back_in_binary(played):
    assert set(played.requests["half"].outcome) == {"ok"}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_models_error_and_a_full_queue_look_alike_in_every_protocol(played, protocol):
    broken, narrow = played.requests[f"broken-{protocol}"], played.requests[f"narrow-{protocol}"]
    assert set(zip(broken.outcome, broken.status, strict=True)) == {("http_error", 500)}
    assert broken.error.str.endswith("out of memory").all()
    refused = narrow[narrow.outcome != "ok"]
    assert set(refused.status) == {503}
    assert refused.error.str.contains("Exceeds maximum queue size").all()


def test_its_metrics_give_each_models_batch_size_and_the_queue(played):
    def values(source, series):
        return played.telemetry.query("source == @source and series == @series").value

    assert values("triton batched", "batch_size").median() == BATCH
    assert values("triton chain", "batch_size").median() == 1
    assert values("triton", "batch_size").max() == BATCH
    assert values("triton", "server_waiting").max() >= 1
    assert not values("triton", "scrape_failed").any()


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (camera("absent", "grpc"), "gRPC NOT_FOUND: Request for unknown model"),
        (camera("half", "json"), "HTTP 400: sending FP16 data via JSON is not supported"),
    ],
    ids=["model", "fp16-in-json"],
)
def test_a_mistake_stops_the_run_with_tritons_own_words(server, tmp_path, mistake, said):
    scenario = {"lab": server.lab, "workloads": {"gate": mistake}, "schedule": {"duration": "1s"}}
    file = server.tailfault.write(scenario, "mistake.yaml")
    assert server.tailfault("run", file, "--out", tmp_path, "--yes") == 2
    assert said in server.tailfault.output
