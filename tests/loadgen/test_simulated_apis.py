"""The simulator's completions and embeddings, as a worker reads them."""

from tests.loadgen.driving import job, run
from tests.sim.test_server import serving


def test_the_simulator_answers_every_api_with_its_usage(generator):
    kinds = {
        "chat": {"stream": False, "max_tokens": 3},
        "streamed": {"api": "completions", "max_tokens": 3},
        "whole": {"api": "completions", "stream": False, "max_tokens": 3},
        "embed": {"api": "embeddings"},
    }
    sized = {"rate": "2/s", "prompt_tokens": 20, "prompt_spread": "0%", "prefix_reuse": "all"}
    with serving() as (_, ports):
        address = ("127.0.0.1", ports[0])
        result = run(generator, [job(name, 1, address, "llm", **sized, **own) for name, own in kinds.items()])

    requests = result.requests
    assert list(requests.outcome) == ["ok"] * 8
    assert set(requests.input_tokens) == {20}
    assert set(requests[requests.workload != "embed"].output_tokens) == {3}
    assert set(requests[requests.ttft_ms.notna()].workload) == {"streamed"}
