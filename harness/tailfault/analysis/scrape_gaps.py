"""Says which Prometheus endpoints could not always be read, since a gap in a plot is easily missed."""

from collections.abc import Iterator

from tailfault.analysis.readings import readings_of
from tailfault.series import SCRAPE_FAILED
from tailfault.store.run import Run


def scrape_gaps(run: Run) -> Iterator[str]:
    for each in readings_of(run, [SCRAPE_FAILED]):
        failed_s = each.at_s[each.values > 0]
        if len(failed_s):
            yield (
                f"{len(failed_s):,} of {len(each.at_s):,} scrapes of {each.source} failed, the first at "
                f"{max(failed_s[0], 0):.1f} s, so its telemetry has gaps."
            )
