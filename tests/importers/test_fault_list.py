"""A fault list's clock and its blocks."""

import random
from collections import Counter
from pathlib import Path

import pytest

from tailfault.errors import BadInput
from tailfault.importers.fault_list import FaultList, ListedWindow, read_fault_list
from tailfault.importers.windows import form_blocks
from tailfault.inputs.times import TimeZero
from tests.importers.logs import EPOCH, experiment, write

UTC, RELATIVE = TimeZero("utc", EPOCH * 10**9), TimeZero("relative", 0)


def placed(tmp_path, row, zero=UTC, length_s=60):
    return read_fault_list(write(tmp_path / "f.csv", "fault,start,end", [[row]])).counted_from(zero, length_s)


def listed(order):
    windows = (ListedWindow(slot + 2, name, 2 * slot, 2 * slot + 1) for slot, name in enumerate(order))
    return FaultList(Path("f.csv"), RELATIVE, tuple(windows))


@pytest.mark.parametrize(
    "row",
    [
        "a,10,20.5",
        f"a,{EPOCH + 10},{EPOCH + 20.5}",
        f"a,{EPOCH + 10}000,{EPOCH + 20}500",
        "a,2023-11-14T22:13:30Z,2023-11-15T00:13:40.5+02:00",
        "a,2023-11-14 22:13:30,2023-11-14 22:13:40.5",
    ],
)
def test_every_spelling_lands_on_the_logs_clock(tmp_path, row):
    (window,) = placed(tmp_path, row).windows

    assert (window.start_s, window.end_s) == pytest.approx((10, 20.5))


@pytest.mark.parametrize(
    ("row", "log", "message"),
    [
        (f"a,{EPOCH},{EPOCH + 5}", (RELATIVE, 60), "write both in the same way"),
        ("a,2023-11-14 23:13:30,2023-11-14 23:13:40", (UTC, 7200), "name no time zone"),
        ("a,100,110", (RELATIVE, 60), "do not overlap"),
        ("a,5,5", (), "f.csv:2: this window's end is not after"),
        (",1,5", (), "f.csv:2: fault is empty"),
        ("a,1,2023-11-14T22:13:30Z", (), "f.csv:2: end"),
        ("Control,1,5", (), "no fault to judge"),
    ],
)
def test_a_list_that_cannot_be_placed_is_refused(tmp_path, row, log, message):
    with pytest.raises(BadInput, match=message):
        placed(tmp_path, row, *log)


@pytest.mark.parametrize("controls", [1, 2, 3])
def test_blocks_are_found_again_without_their_column(controls):
    windows, _, _ = experiment(conditions=("a", "b", *["control"] * controls))
    blocks, _ = form_blocks(listed([window[0] for window in windows[:-1]]))

    assert {w.line - 2: n for n, block in enumerate(blocks) for w in block} == {
        slot: window[3] for slot, window in enumerate(windows[:-1])
    }


@pytest.mark.parametrize("cell", ["", "NA", "NaN", "#N/A"])
def test_a_block_with_no_value_is_no_block_of_its_own(tmp_path, cell):
    rows = [["a,0,1,1"], ["control,2,3,1.0"], [f"control,4,5,{cell}"], [f"a,6,7,{cell}"]]

    with pytest.raises(BadInput, match=r"f\.csv:4: block is empty"):
        form_blocks(read_fault_list(write(tmp_path / "f.csv", "fault,start,end,block", rows)))


def test_real_shuffles_are_seldom_refused_and_lose_no_window():
    chance, refused = random.Random(0), 0
    for _ in range(200):
        order = chance.sample(["a", "b", "control", "control"] * 10, 40)
        try:
            blocks, _ = form_blocks(listed(order))
        except BadInput:
            refused += 1
            continue
        assert sorted(w.line for block in blocks for w in block) == list(range(2, 42))
        assert all(Counter(w.fault for w in block)[fault] <= 1 for block in blocks for fault in "ab")

    assert refused <= 2


@pytest.mark.parametrize(
    ("order", "message"),
    [
        (["a", "control", "b"] * 8, "every block has the same order"),
        (["control", "a", "b", "control", "b", "a"] * 8, "same place among the controls"),
        (["control"] * 8 + ["a"] * 8, "not mixed with the controls"),
        (["a", "b", "b", "a"], "needs windows with no fault on"),
    ],
)
def test_a_list_that_was_never_shuffled_is_refused(order, message):
    with pytest.raises(BadInput, match=message):
        form_blocks(listed(order))


def test_an_order_that_repeats_is_doubted():
    _, notes = form_blocks(listed(["a", "control", "control", "a"] * 6))

    assert "repeats every 2 blocks" in " ".join(notes)
