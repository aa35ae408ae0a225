"""The kinds of workload that a scenario can name. A new kind is one module and one line here."""

from tailfault.plugins import Kinds
from tailfault.workloads.camera.camera import Camera
from tailfault.workloads.http import Http
from tailfault.workloads.llm.llm import Llm
from tailfault.workloads.locustfile import Locustfile
from tailfault.workloads.pipeline.pipeline import Pipeline
from tailfault.workloads.workload import Workload

WORKLOAD_KINDS = Kinds("tailfault.workloads", Workload, [Camera, Llm, Http, Pipeline, Locustfile])  # type: ignore[type-abstract]
