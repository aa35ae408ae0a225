"""Every form of frame, from a real worker to the simulator."""

import contextlib
import dataclasses

from tailfault.loadgen.client.generator import Generator
from tailfault.loadgen.client.orders import Job
from tailfault.workloads.script import FixedScript, with_body
from tests.loadgen.driving import PreparedNode, job, run
from tests.sim.test_server import serving


def camera(name, port, protocol, **settings):
    settings = {"cameras": 2, "fps": 2, "timeout": "20s"} | settings
    return job(name, address=("127.0.0.1", port), kind="camera", protocol=protocol, **settings)


def without_its_ends(whole):
    script = whole.traffic.script
    parts = [message.partition(b"\r\n\r\n") for message in script.messages]
    cut = tuple(with_body(head.partition(b"Content-Length: ")[0], body[1:-9]) for head, _, body in parts)
    return Job(dataclasses.replace(whole.traffic, script=FixedScript(cut, script.choice)), whole.address)


def test_every_form_is_taken_whole_and_refused_cut():
    with serving() as (_, (port, _)), contextlib.closing(Generator(PreparedNode())) as generator:
        whole = [camera(form, port, form) for form in ("json", "binary", "grpc", "raw", "multipart")]
        whole += [camera(f"{form}32", port, form, datatype="FP32") for form in ("json", "binary", "grpc")]
        cut = [without_its_ends(camera(f"cut-{form}", port, form)) for form in ("grpc", "raw", "multipart")]
        result = run(generator, whole + cut)
    for each in whole:
        requests = result.of(each.traffic.name)
        assert list(requests.outcome) == ["ok"] * 4
        assert requests.latency_ms.min() >= 14
    assert result.of("cut-grpc").error[0].startswith("gRPC INVALID_ARGUMENT")
    assert set(result.of("cut-raw").status) == set(result.of("cut-multipart").status) == {400}


def test_a_full_queue_is_unavailable_over_grpc():
    settings = {"vision_batch_time": "500ms", "vision_max_batch": 1, "vision_max_queue": 1}
    with serving(**settings) as (_, (port, _)), contextlib.closing(Generator(PreparedNode())) as generator:
        requests = run(generator, [camera("gate", port, "grpc", cameras=8, fps=1, sync="burst")]).requests
    assert set(requests.outcome) == {"ok", "http_error"}
    assert set(requests.error.dropna()) == {
        "gRPC UNAVAILABLE: the simulated server's queue of 1 frames is full"
    }
