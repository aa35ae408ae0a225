"""The wanted lines of one scrape, parsed."""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tailfault.scraping.expressions import MetricSelector
from tailfault.scraping.fetcher import PART_OF_A_HISTOGRAM

Labels = tuple[tuple[str, str], ...]


class MetricLine(NamedTuple):
    labels: Labels
    value: float


@dataclass(frozen=True)
class Page:
    lines: Mapping[str, list[MetricLine]]
    types: Mapping[str, str]

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Page":
        """A malformed line is left out, and spoils no other."""
        lines: dict[str, list[MetricLine]] = {}
        types = {}
        for text in texts:
            if text.startswith("#"):
                _, _, metric, kind, *_ = (*text.split(), "untyped")
                types[metric] = kind
            elif parsed := _parse(text):
                lines.setdefault(parsed[0], []).append(parsed[1])
        return cls(lines, types)

    def matching(self, selector: MetricSelector) -> list[MetricLine]:
        return [line for line in self.lines.get(selector.metric, ()) if selector.accepts(dict(line.labels))]

    def split_by(self, label: str, metrics: Collection[str]) -> dict[str, "Page"]:
        """Those metrics' lines, as a page for each value of the label. Empty unless every line has it."""
        parts: dict[str, dict[str, list[MetricLine]]] = {}
        for metric in metrics:
            for line in self.lines.get(metric, ()):
                if not (value := dict(line.labels).get(label)):
                    return {}
                parts.setdefault(value, {}).setdefault(metric, []).append(line)
        return {value: Page(lines, self.types) for value, lines in parts.items()}

    def is_counter(self, metric: str) -> bool:
        kind = self.types.get(metric, "untyped")
        if kind not in ("untyped", "unknown"):
            return kind == "counter"
        whole = self.types.get(PART_OF_A_HISTOGRAM.sub("", metric))
        return whole in ("histogram", "summary") or metric.endswith("_total")


@functools.lru_cache(maxsize=8_192)
def _parse(text: str) -> tuple[str, MetricLine] | None:
    """A line at a time and with no TYPE, since the parser would add `_total` to a counter's name."""
    # Every run imports this module, and few of them scrape.
    from prometheus_client.parser import text_string_to_metric_families

    try:
        families = text_string_to_metric_families(text)
        ((sample,),) = (family.samples for family in families)
        return sample.name, MetricLine(tuple(sorted(sample.labels.items())), float(sample.value))
    except (ValueError, IndexError, OverflowError):
        return None
