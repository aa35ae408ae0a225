"""One moment is the same in a table, at the start of a log's line and on the command line."""

from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

from tailfault.errors import BadInput
from tailfault.inputs.log_lines import Stamps
from tailfault.inputs.time_column import TimeColumn
from tailfault.inputs.times import TimeZero, read_instant, read_zone

NOON_S = 1_714_564_800


def finished(name, *cells):
    column = TimeColumn()
    column.add(pa.array(cells))
    return column.finish_by_name(Path("t.csv"), name)


@pytest.mark.parametrize(
    "written",
    [
        "2024-05-01T12:00:00Z",
        "2024-05-01 12:00:00 UTC",
        "2024-05-01T14:00:00+02",
        "2024-05-01 06:30:00-0530",
        "2024-05-01T17:45:00+05:45",
        str(NOON_S),
    ],
)
def test_every_reader_gives_the_same_moment(written):
    assert finished("time", written).zero == TimeZero("utc", NOON_S * 10**9)
    assert Stamps(Path("log"), None, None).read(f"{written} up", 1).at_s == NOON_S
    assert read_instant(written, None) == NOON_S


@pytest.mark.parametrize(
    ("written", "hours"), [("utc", 0), ("+2", 2), ("GMT-530", -5.5), ("+10:00", 10), ("europe/berlin", 2)]
)
def test_a_zone_as_a_user_names_it(written, hours):
    assert read_zone(written).utcoffset(datetime(2024, 5, 1)) == timedelta(hours=hours)


@pytest.mark.parametrize("written", ["IST", "+15", "Berlin", ""])
def test_what_names_no_one_zone_is_none(written):
    assert read_zone(written) is None


def test_numbers_that_may_be_days_are_refused_until_the_column_names_a_unit():
    with pytest.raises(
        BadInput, match=r"could be seconds or a spreadsheet's days; .* call the column start_s$"
    ):
        finished("start", "45246.5", "45247")
    assert finished("start_s", "45246.5", "45247").at_ns.tolist() == [0, 500_000_000]
