"""How fast one worker can send large frames."""

from statistics import median

from benchmarks.bench import tools
from benchmarks.bench.rows import Row
from benchmarks.bench.server import serving
from benchmarks.bench.steady import failures_in, records_of, rounds, run_seconds, spread, steady_stretch

_CAMERAS, _FPS = 160, 25


def measure(quick: bool) -> list[Row]:
    seconds, failed = run_seconds(quick), 0
    gigabits, cores, lags_ms, sizes = [], [], [], []
    for _ in rounds(quick):
        with serving() as server:
            cameras = {"cameras": _CAMERAS, "fps": _FPS, "frame_size": "200kB", "protocol": "raw"}
            workloads = {"frames": {"kind": "camera", "url": f"{server.url}/frame", **cameras}}
            with tools.tailfault(workloads, seconds) as run:
                stretch, records = steady_stretch(run, server, seconds), records_of(run)
        failed += failures_in(records)
        gigabits.append(stretch.bytes_in * 8 / stretch.seconds / 1e9)
        cores.append(stretch.cores)
        lags_ms.append(records["lag_ms"].quantile(0.99))
        sizes.append(stretch.bytes_in / stretch.requests / 1000)
    detail = (
        f"{_CAMERAS * _FPS:,} frames/s of {median(sizes):.0f} kB; {failed} failed or were not sent",
        f"{spread(cores, '.2f')} of a core; send lag p99 {spread(lags_ms, '.2f')} ms",
    )
    met = median(gigabits) >= 5 and not failed
    return [Row("200 KB frames from one worker", f"{median(gigabits):.1f} Gbit/s", "5 Gbit/s", met, detail)]
