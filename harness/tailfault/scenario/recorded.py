"""The `recorded` key: what was measured during an incident, for a run to be compared with."""

from collections.abc import Iterator, Mapping
from typing import Self

from pydantic import model_validator

from tailfault.errors import suggest
from tailfault.settings import InputPath, Settings


class Recorded(Settings):
    requests: InputPath | None = None
    rtt: InputPath | None = None
    workload: str | None = None
    """It may be left out where there is only one."""

    @model_validator(mode="after")
    def _names_a_file(self) -> Self:
        if not (self.requests or self.rtt):
            raise ValueError("needs `requests`, a request log, or `rtt`, a series of round trips")
        return self

    def misnamed(self, workloads: Mapping[str, object]) -> Iterator[tuple[str, ...]]:
        """A complaint, and then the keys at which it is."""
        if self.workload is None and len(workloads) > 1:
            yield (f"needs `workload`, to say which of {', '.join(workloads)} it is compared with",)
        elif self.workload is not None and self.workload not in workloads:
            yield f'there is no workload "{self.workload}"; {suggest(self.workload, workloads)}', "workload"
