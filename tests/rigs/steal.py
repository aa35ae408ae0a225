"""While a hypervisor holds our cores, packets are late whatever we do, so such a measurement is repeated."""

import time

import psutil

_TOO_MANY_CORES = 0.05
_REPEATS = 3


def stolen_s():
    return getattr(psutil.cpu_times(), "steal", 0.0)


def measure_again_if_robbed(test):
    """A failure stands if the cores were ours, and the last try's stands in any case."""
    for _ in range(_REPEATS):
        began, stolen_before_s = time.monotonic(), stolen_s()
        try:
            return test()
        except AssertionError as failure:
            cores = (stolen_s() - stolen_before_s) / (time.monotonic() - began)
            if cores < _TOO_MANY_CORES:
                raise
            print(f"Measuring again, as the hypervisor took {cores:.2f} cores: {failure}")
    return test()
