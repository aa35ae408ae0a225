import json
from collections import Counter

import numpy as np
import pytest

from tailfault.errors import BadInput
from tailfault.workloads.workload import Grid
from tests.workloads.planning import bodies_of, plan, prompts_of, workload

SWITCHBACK = Grid(duration_s=3 + 8 * 8 * 2, warmup_s=3, slot_s=2, window_s=1.5, slots_per_block=8)
PROMPTS = ['Say "hi" \\ caf\u00e9', "Second \u2019prompt\u2019"]


@pytest.fixture
def azure(shared):
    return shared / "data/azure/AzureLLMInferenceTrace_code.csv"


@pytest.fixture
def trace(tmp_path):
    """Its busiest 10 s are the three rows from 20 s on: the one at 30 s is just outside."""
    rows = [(0, 1, 1), (20, 10, 100), (21, 20, 0), (26, 30, 7), (30, 2, 2), (50, 3, 3)]
    path = tmp_path / "trace.csv"
    lines = [f"2024-01-01 00:00:{second:02},{prompt},{output}" for second, prompt, output in rows]
    path.write_text("\n".join(["TIMESTAMP,ContextTokens,GeneratedTokens", *lines]))
    return path


def test_a_request_asks_for_a_stream_with_usage():
    body = bodies_of(plan("llm", model='a "b"', max_tokens=9))[0]
    assert body.pop("messages")[0]["role"] == "user"
    assert body == {
        "model": 'a "b"',
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 9,
    }


def test_twice_the_peak_loops_its_stretch_with_the_gaps_halved(trace):
    traffic = plan("llm", load=2, trace=trace, peak_window="10s", max_tokens=50, prefix_reuse=True)
    assert workload("llm", trace=trace, peak_window="10s").rates(2) == (0.3, 0.6)
    assert list(traffic.due_s) == [0, 0.5, 3, 5, 5.5, 8]
    assert [body["max_tokens"] for body in bodies_of(traffic)] == [50, 1, 7] * 2
    assert [len(prompt.split()) for prompt in prompts_of(traffic)] == [10, 20, 30] * 2
    assert traffic.peak_note == "3 requests in the busiest 10 s of trace.csv, from 20.0 s in"
    assert "approximate" in traffic.notes[-1]


def test_a_trace_shorter_than_the_window_is_its_own_peak(trace):
    assert workload("llm", trace=trace).rates(1).peak_rps == 6 / 50


@pytest.mark.parametrize(("window", "rate"), [("1s", 72), ("10s", 41.5), (None, 12.05), ("2h", 2.567)])
def test_the_peaks_of_azures_trace(azure, window, rate):
    assert workload("llm", trace=azure, peak_window=window).rates(2).peak_rps == pytest.approx(rate, abs=5e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("with_prompts", [False, True])
def test_every_slot_of_a_block_plays_the_same_slice(azure, shared, seed, with_prompts):
    prompts = shared / "data/fastchat/mt_bench_question.jsonl" if with_prompts else None
    traffic = plan("llm", 2, SWITCHBACK, seed, trace=azure, prompts=prompts)
    slot, into_slot_s = np.divmod(traffic.due_s - 3, 2)
    texts = prompts_of(traffic)
    sizes = [(len(text), body["max_tokens"]) for text, body in zip(texts, bodies_of(traffic), strict=True)]
    played = [
        tuple((round(into_slot_s[index], 6), sizes[index]) for index in np.flatnonzero(slot == number))
        for number in range(64)
    ]

    assert all(len(set(played[first : first + 8])) == 1 for first in range(0, 64, 8))
    assert len(set(played)) > 4
    assert min(sum(offset_s < 1.5 for offset_s, _ in each) for each in played) >= 24
    assert (slot >= 0).sum() / 128 == pytest.approx(24.1, rel=0.02)
    assert (slot < 0).any(), "the warm-up has load too"
    assert len({text[:10] for text in texts}) == len(texts)


def test_a_sparse_trace_fills_every_window_and_says_what_that_costs(trace):
    traffic = plan("llm", 1, SWITCHBACK, trace=trace)
    slot, into_slot_s = np.divmod(traffic.due_s - 3, 2)
    assert set(slot[into_slot_s < 1.5]) >= set(range(64))
    assert any("rather than 0.12" in note for note in traffic.notes)


def records(key, wrap=lambda prompt: prompt, **style):
    return [json.dumps({"id": 1, key: wrap(prompt)}, **style) for prompt in PROMPTS]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "\n".join(PROMPTS).encode()),
        ("p.txt", "\r\n \r\n".join(PROMPTS).encode("utf-8-sig")),
        ("p.txt", "\r".join(PROMPTS).encode()),
        ("p.jsonl", "\r\n\r\n".join(records("Prompt")).encode()),
        ("p.jsonl", "\n".join(records("turns", lambda prompt: [prompt, "And then?"])).encode()),
        ("p.jsonl", "\n".join(map(json.dumps, PROMPTS)).encode()),
        ("p.txt", "\n".join(records("text", ensure_ascii=False)).encode()),
        ("p.json", f"[\n{','.join(records('question', indent=2))}\n]\n".encode()),
    ],
    ids=lambda value: str(value)[:20],
)
def test_prompt_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    traffic = plan("llm", prompts=tmp_path / name, prefix_reuse=True, arrivals="constant")
    assert Counter(prompts_of(traffic)) == dict.fromkeys(PROMPTS, 50)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("p.jsonl", b'{"prompt": "a"}\n\n{"prompt": "b\n', r"p.jsonl:3: this is not JSON"),
        ("p.jsonl", b'{"prompt": "a"}\n{"answer": "b"}\n', r"p.jsonl:2: this record has no prompt"),
        ("p.jsonl", b"[" * 100_000, r"p.jsonl:1: this is not JSON"),
        ("p.txt", b"caf\xc3\xa9\ncaf\xe9\n", r"p.txt:2: this is not UTF-8"),
        ("p.txt", b" \n\n", "there is no prompt"),
        ("p.txt", b"\x1f\x8b\x08", "gzip"),
        ("p.csv", b"id,prompt\n1,a\n", "not read from tables"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_prompt_file_is_explained(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=said):
        plan("llm", prompts=tmp_path / name)


def test_a_changed_file_is_read_again(tmp_path):
    path = tmp_path / "p.txt"
    for text in ("one", "another"):
        path.write_text(text)
        assert set(prompts_of(plan("llm", prompts=path, prefix_reuse=True))) == {text}


@pytest.mark.parametrize(("reuse", "alike"), [("none", True), ("all", False)])
def test_the_windows_of_a_block_send_prompts_of_the_same_sizes(reuse, alike):
    traffic = plan("llm", grid=SWITCHBACK, rate="10/s", prefix_reuse=reuse)
    prompts = prompts_of(traffic)

    def opening(slot):
        first = traffic.due_s.searchsorted(3 + 2 * slot)
        return [prompt[-40:] for prompt in prompts[first : first + 5]]

    assert (opening(0) == opening(7)) == alike
    assert opening(7) != opening(8)
    assert not alike or len(set(prompts)) == len(prompts)
