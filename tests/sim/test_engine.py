"""The engines against worked examples and against the loads that the defaults must hold. No clock."""

import math
import random
from collections import defaultdict

import pytest
from pydantic import ValidationError

from tailfault.sim.engine import Chat, ChatEngine, Inference, PrefixCache, Prompt, VisionEngine
from tailfault.sim.settings import SimulatorSettings

ROUND = {"decode_step": "10ms", "decode_step_per_request": "1ms", "prefill_speed": "10000/s"}


def settings(**changes):
    return SimulatorSettings.model_validate(ROUND | changes)


def chat(at_s=0.0, prompt=100, answer=3):
    return Chat(arrived_s=at_s, prompt=Prompt(prompt, prompt, ()), answer_tokens=answer)


def play(engine, jobs):
    """Each accepted job's outputs, in milliseconds after its arrival."""
    outputs = defaultdict(list)

    def run_until(at_s):
        while engine.step_ends_s is not None and engine.step_ends_s <= at_s:
            for job in engine.finish_step():
                outputs[job].append(round((job.progressed_s - job.arrived_s) * 1e3, 6))

    for job in jobs:
        run_until(job.arrived_s)
        engine.submit(job)
    run_until(math.inf)
    return dict(outputs)


def test_a_chat_pays_for_its_prompt_and_then_a_step_a_token():
    alone = chat()
    assert play(ChatEngine(settings()), [alone]) == {alone: [32, 43, 54]}


def test_a_newcomer_joins_the_running_batch_and_its_prompt_stalls_the_others():
    first, second = chat(answer=4), chat(at_s=0.025, prompt=1000, answer=1)
    outputs = play(ChatEngine(settings()), [first, second])
    assert outputs[first] == [32, 144, 156, 167]
    assert outputs[second] == [156 - 25]
    assert second.queue_s == pytest.approx(0.007)


def test_chunked_prefill_bounds_the_stall():
    first, second = chat(answer=4), chat(at_s=0.025, prompt=1000, answer=1)
    assert play(ChatEngine(settings(prefill_chunk=100)), [first, second])[first] == [32, 54, 76, 98]


def test_a_full_batch_queues_and_a_full_queue_refuses():
    engine = ChatEngine(settings(max_batch=1, max_queue=1))
    running, waiting, refused = chat(), chat(), chat()
    assert [engine.submit(each) for each in (running, waiting, refused)] == [True, True, False]
    assert play(engine, []) == {running: [32, 43, 54], waiting: [86, 97, 108]}


def test_cancelled_work_frees_its_place():
    engine = ChatEngine(settings(max_batch=1))
    running, waiting, last = chat(answer=1000), chat(), chat(answer=1)
    for each in (running, waiting, last):
        engine.submit(each)
    engine.cancel(running)
    engine.cancel(waiting)
    assert play(engine, []) == {last: [21 + 32]}


@pytest.mark.parametrize("make_engine", [ChatEngine, VisionEngine])
def test_a_caller_that_finishes_steps_late_changes_nothing(make_engine):
    arrivals = (0, 0.005, 0.03, 0.5)
    on_time = play(make_engine(settings()), [chat(at_s) for at_s in arrivals])
    late = make_engine(settings())
    for at_s in arrivals:
        late.submit(chat(at_s))
    assert list(play(late, []).values()) == list(on_time.values())


@pytest.mark.parametrize("caching", [True, False])
def test_a_repeated_prompt_skips_prefill_only_with_the_cache(caching):
    prompt = Prompt.of("word " * 2000)
    first, again = (Chat(arrived_s=at_s, prompt=prompt, answer_tokens=1) for at_s in (0, 1))
    outputs = play(ChatEngine(settings(prefix_cache=caching)), [first, again])
    assert (first.cached_tokens, outputs[first]) == (0, [222])
    assert (again.cached_tokens, outputs[again]) == ((1996, [22.4]) if caching else (0, [222]))


def test_the_cache_knows_only_shared_beginnings_and_forgets_the_oldest():
    cache = PrefixCache(capacity_blocks=10)
    old = Prompt.of("one " * 320)
    cache.remember(old)
    assert cache.known_tokens(old) == 319
    assert cache.known_tokens(Prompt.of("one " * 160 + "two " * 160)) == 160
    assert cache.known_tokens(Prompt.of("two " + "one " * 319)) == 0
    cache.remember(Prompt.of("six " * 320))
    assert cache.known_tokens(old) == 0


def test_frames_that_wait_together_finish_together():
    frames = [Inference(arrived_s=0) for _ in range(4)]
    engine = VisionEngine(settings(vision_batch_time="10ms", vision_frame_time="1ms", vision_max_batch=2))
    assert list(play(engine, frames).values()) == [[11], [23], [23], [34]]


def test_the_defaults_hold_cameras_and_short_chats():
    draw = random.Random(1)
    frames = [Inference(arrived_s=index / 200) for index in range(2000)]
    waits = sorted(times[0] for times in play(VisionEngine(SimulatorSettings()), frames).values())
    assert len(waits) == 2000 and 20 < waits[1000] < 30 and waits[-1] < 35

    starts = sorted(draw.uniform(0, 10) for _ in range(700))
    chats = [chat(at_s, draw.randint(10, 1000), 8) for at_s in starts]
    answers = sorted(play(ChatEngine(SimulatorSettings()), chats).values())
    assert len(answers) == 700 and 30 < answers[350][0] < 40 and answers[-1][0] < 60
    assert all(13 < (times[-1] - times[0]) / 7 < 17 for times in answers)


@pytest.mark.parametrize(("prefill_speed", "holds"), [("1000000/s", True), ("100000/s", False)])
def test_a_long_burst_of_long_prompts_is_held_until_a_setting_is_lowered(prefill_speed, holds):
    draw = random.Random(2)
    starts = sorted(draw.uniform(0, 20) for _ in range(140 * 20))
    chats = [chat(at_s, min(int(draw.expovariate(1 / 2000)) + 1, 7500), 28) for at_s in starts]
    outputs = play(ChatEngine(SimulatorSettings(prefill_speed=prefill_speed)), chats)
    assert (len(outputs) == len(chats)) is holds
    assert (max(times[0] for times in outputs.values()) < 200) is holds


def test_settings_survive_the_trip_to_the_child():
    assert (
        SimulatorSettings.model_validate(SimulatorSettings().model_dump(mode="json")) == SimulatorSettings()
    )


@pytest.mark.parametrize(
    "wrong", [{"decode_step": 15}, {"max_batch": 0}, {"max_queue": True}, {"context_limit": 1}]
)
def test_wrong_settings_are_refused(wrong):
    with pytest.raises(ValidationError):
        SimulatorSettings.model_validate(wrong)
