"""A scenario with a fault, through the two-site lab's relay, against a real llama-server."""

import json

import pandas as pd
import pytest

from tests.rigs.command import undecided
from tests.rigs.llama import installed, llama_server

TEMPLATE_TOKENS = 30
"""What this model's chat template puts around one user message."""


def test_our_token_counts_are_the_servers_own(tailfault, namespaces):
    trace = [
        {"timestamp": 1000 * second, "input_length": size, "output_length": output, "hash_ids": ids}
        for second, (size, output, ids) in enumerate([(60, 2, [1, 2]), (50, 3, [1, 3]), (62, 4, [1, 2])])
    ]
    tailfault.write("\n".join(map(json.dumps, trace)), "trace.jsonl")
    sized = {"rate": "0.5/s", "arrivals": "constant", "prompt_spread": "0%"}
    workloads = {
        "chat": {**sized, "prompt_tokens": 40, "template_tokens": TEMPLATE_TOKENS, "max_tokens": 3},
        "whole": {**sized, "prompt_tokens": 12, "api": "completions", "stream": False, "max_tokens": 2},
        "traced": {"trace": "trace.jsonl", "block_tokens": 32, "api": "completions", "replay": "once"},
    }
    with llama_server(tailfault.folder / "llama.log") as server:
        common = {
            "kind": "llm",
            "url": server.url,
            "tokenizer": str(installed("tokenizer.json")),
            "extra_body": {"ignore_eos": True, "temperature": 0},
            "timeout": "90s",
        }
        scenario = {
            "workloads": {name: common | own for name, own in workloads.items()},
            "faults": {"slow": {"kind": "delay", "link": "wan", "delay": "50ms"}},
            "schedule": {
                "duration": "6s",
                "warmup": "0s",
                "timeline": [{"at": "1s", "for": "4s", "fault": "slow"}],
            },
            "telemetry": {
                "prometheus": {
                    "llama": {
                        "url": f"{server.url}?t=hunter2",
                        "interval": "200ms",
                        "timeout": "60s",
                        "series": {"prompt_tokens": "llamacpp:prompt_tokens_total"},
                    }
                },
                "price": {"per_hour": 3.6},
            },
        }
        assert tailfault.run(undecided(scenario)) == 3
        metrics = server.metrics()

    requests = tailfault.requests.sort_values("due_s")
    chat, whole, traced = (requests[requests.workload == name] for name in workloads)
    assert set(requests.outcome) == {"ok"}
    assert set(requests.tokens_from) == {"usage"}
    assert tailfault.row("chat", "slow")["packets"] > 0
    assert list(zip(chat.input_tokens, chat.output_tokens, strict=True)) == [(40, 3)] * 3
    assert list(zip(whole.input_tokens, whole.output_tokens, strict=True)) == [(12, 2)] * 3
    assert (list(traced.input_tokens), list(traced.output_tokens)) == ([60, 50, 62], [2, 3, 4])
    assert chat.ttft_ms.notna().all() and whole.ttft_ms.isna().all()

    preflights_tokens = 3 + 2 + 4
    assert metrics["llamacpp:tokens_predicted_total"] == requests.output_tokens.sum() + preflights_tokens

    telemetry = pd.read_parquet(tailfault.out / "telemetry.parquet").sort_values("at_s")
    scraped = dict(list(telemetry[telemetry.source == "llama"].groupby("series", observed=True).value))
    assert scraped.keys() >= {"server_waiting", "server_running", "batch_size", "prompt_tokens"}
    assert not scraped["scrape_failed"].any()
    # A loaded machine may finish the last answers after the last scrape.
    assert 0 < round(scraped["server_tokens"].iloc[-1]) <= requests.output_tokens.sum()
    assert not [path for path in tailfault.out.rglob("*.*") if b"hunter2" in path.read_bytes()]

    whole_run = tailfault.summary["efficiency"][0]
    assert whole_run["joules_per_token"] is None
    in_time = requests[requests.due_s + requests.latency_ms / 1000 < 6]
    assert in_time.output_tokens.sum() <= whole_run["good_tokens"] <= requests.output_tokens.sum()
    if len(in_time):
        millions = 3.6 * 6 / 3600 / whole_run["cost_per_million_good_tokens"]
        assert 1e6 * millions == pytest.approx(whole_run["good_tokens"], abs=0.5)
