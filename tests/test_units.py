import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailfault.units import BIT_RATE, DURATION, EVENT_RATE, MULTIPLE, SHARE, SIZE

DIMENSIONS = st.sampled_from([BIT_RATE, DURATION, EVENT_RATE, MULTIPLE, SHARE, SIZE])


@pytest.mark.parametrize(
    ("dimension", "written", "value"),
    [
        (DURATION, "20ms", 0.02),
        (DURATION, " 1.5 S ", 1.5),
        (DURATION, "2min", 120),
        (DURATION, 0, 0),
        (BIT_RATE, "100mbit", 1e8),
        (BIT_RATE, "1 Gbps", 1e9),
        (EVENT_RATE, "120/min", 2),
        (SHARE, "0.1%", 0.001),
        (SIZE, "2KiB", 2048),
    ],
)
def test_spellings(dimension, written, value):
    assert dimension.parse(written) == value


@pytest.mark.parametrize(
    ("dimension", "written", "why"),
    [
        (DURATION, 20, "needs a unit"),
        (DURATION, "1,5s", "has a comma"),
        (DURATION, "5 weeks", "unknown unit"),
        (DURATION, "1e-320s", "too small"),
        (DURATION, "-1s", "negative"),
        (DURATION, "1e999s", "too large"),
        (DURATION, True, "not a duration"),
        (BIT_RATE, "10MB/s", "bytes a second"),
    ],
)
def test_what_could_be_misread_is_refused(dimension, written, why):
    with pytest.raises(ValueError, match=why):
        dimension.parse(written)


@given(DIMENSIONS, st.floats(1e-9, 1e12))
def test_what_is_printed_reads_back(dimension, value):
    assert dimension.parse(dimension.format(value)) == pytest.approx(value, rel=1e-10)
