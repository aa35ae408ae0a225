"""The `builds` key: targets that take turns under the same faults and the same arrivals."""

from pydantic import Field

from tailfault.records import call_name
from tailfault.workloads.destination import Aim, Destination
from tailfault.workloads.pipeline.pipeline import Pipeline
from tailfault.workloads.workload import Workload


class Build(Destination):
    workloads: dict[str, Aim] = Field(default={})
    """Settings for one workload, or for one stage as `pipeline/stage`, which override the build's own: a URL,
    or `url`, `model`, `headers`, `api_key_env` and `ca_file`."""

    def of(self, name: str, workload: Workload) -> Workload:
        """The workload as it is sent to this build. Raises SettingError."""
        if not isinstance(workload, Pipeline):
            return self._aimed(workload, name)
        stages = {
            stage: self._aimed(call, name, call_name(name, stage)) for stage, call in workload.stages.items()
        }
        return workload.model_copy(update={"stages": stages})

    def describe(self) -> str:
        own = [
            f"{name} to {Destination(**dict(aim)).in_words('its own target')}"
            for name, aim in self.workloads.items()
        ]
        usual = "the simulated server" if self.simulator else "the workloads' own targets"
        return "; ".join((self.in_words(usual), *own))

    def _aimed(self, call: Workload, *names: str) -> Workload:
        for aim in (self, *(self.workloads[name] for name in names if name in self.workloads)):
            call = aim.applied_to(call)
        return call
