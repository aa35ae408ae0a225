"""Cameras in every KServe form at once, through a fault, against KServe itself."""

import hashlib
from collections import defaultdict

import numpy as np
from PIL import Image

from tests.rigs.command import undecided
from tests.rigs.kserve import GRPC_PORT, HTTP_PORT, kserve
from tests.rigs.networks import SERVER

HEIGHT, WIDTH = 72, 96
PLANES = {"shape": [1, 3, HEIGHT, WIDTH]}
FORMS = {
    "json-image": {"protocol": "json"},
    "json-fp32": {"protocol": "json", "datatype": "FP32", **PLANES},
    "binary-fp32": {"protocol": "binary", "datatype": "FP32", **PLANES},
    "grpc-image": {"protocol": "grpc"},
    "grpc-fp32": {"protocol": "grpc", "datatype": "FP32", **PLANES},
    "grpc-fp16": {"protocol": "grpc", "datatype": "FP16", **PLANES},
    "grpc-uint8": {"protocol": "grpc", "datatype": "UINT8", "layout": "NHWC", "shape": [1, HEIGHT, WIDTH, 3]},
}


def camera(name, protocol, **form):
    url = f"http://{SERVER}:{GRPC_PORT if protocol == 'grpc' else HTTP_PORT}"
    common = {"kind": "camera", "cameras": 1, "fps": 3, "frames": "frames", "timeout": "20s"}
    return common | {"url": url, "model": "witness", "input_name": name, "protocol": protocol, **form}


def test_kserve_decodes_every_form_through_a_fault(site, tailfault, tmp_path):
    (tmp_path / "frames").mkdir()
    pictures = np.random.default_rng(0).integers(0, 256, (3, HEIGHT, WIDTH, 3), np.uint8)
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(tmp_path / f"frames/{number}.png")
    cameras = {name: camera(name, **form) for name, form in FORMS.items()}
    scenario = {
        "lab": site.lab(),
        "workloads": cameras,
        "faults": {"slow": {"kind": "delay", "link": "wan", "delay": "100ms"}},
        "schedule": {"duration": "7s", "timeline": [{"fault": "slow", "at": "4s", "for": "2s"}]},
    }
    tailfault.prefix = site.command_prefix()
    with kserve(site.prefix("server"), tmp_path) as seen:
        lost = {"lost": camera("lost", "grpc", model="absent")}
        assert tailfault.run(scenario | {"workloads": lost}, "--yes") == 2
        assert "gRPC NOT_FOUND: Model with name absent does not exist." in tailfault.output
        assert tailfault.run(undecided(scenario), "--yes") == 3
    requests = tailfault.requests
    decoded = defaultdict(list)
    for name, digest in map(str.split, seen.read_text().splitlines()):
        decoded[name].append(digest)
    for name in FORMS:
        sent = requests[requests.workload == name]
        assert set(sent.outcome) == {"ok"}
        assert set(decoded[name]) == {hashlib.sha256(pixels.tobytes()).hexdigest() for pixels in pictures}
        assert len(decoded[name]) == len(sent) + 1, "each frame and the preflight, once"
        delayed = sent[sent.due_s.between(4.5, 5.5)]
        assert delayed.latency_ms.median() >= 100 > sent.latency_ms.min()
