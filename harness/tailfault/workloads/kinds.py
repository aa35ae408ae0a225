"""The kinds of workload that a scenario can name. A new kind is one module and one line here."""

from collections.abc import Mapping

from tailfault.workloads.camera import Camera
from tailfault.workloads.http import Http
from tailfault.workloads.llm import Llm
from tailfault.workloads.workload import Workload

WORKLOAD_KINDS: Mapping[str, type[Workload]] = {"camera": Camera, "llm": Llm, "http": Http}
