"""A workload's times, which a long run works out a stretch at a time."""

import math
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tailfault.analysis.measure.requests import JudgedRequests
from tailfault.analysis.stats import arrays
from tests.analysis.simulate import recorded
from tests.draws import draws

_REQUESTS = st.lists(st.tuples(st.integers(0, 3), st.none() | st.integers(1, 500)), min_size=1, max_size=30)


@settings(derandomize=True, max_examples=draws(25), deadline=None)
@given(_REQUESTS, st.integers(1, 8))
def test_jitter_is_the_step_from_the_sources_last_success_wherever_the_stretches_end(requests, chunk):
    last_ms, expected = {}, []
    for source, ms in requests:
        expected.append(math.inf if ms is None else abs(ms - last_ms.get(source, math.nan)))
        if ms is not None:
            last_ms[source] = ms
    sources, latencies_ms = zip(*requests, strict=True)
    traffic = JudgedRequests.of(recorded(latencies_ms, source=sources), "api", math.inf)

    with patch.object(arrays, "CHUNK", chunk):
        np.testing.assert_array_equal(traffic.times("jitter"), expected)
