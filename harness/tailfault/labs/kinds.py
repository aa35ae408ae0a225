"""The kinds of lab that a scenario can name."""

from collections.abc import Mapping

from tailfault.labs.hosts import HostsLab
from tailfault.labs.lab import Lab, NoLab
from tailfault.labs.namespaces import NamespacesLab

LAB_KINDS: Mapping[str, type[Lab]] = {"none": NoLab, "namespaces": NamespacesLab, "hosts": HostsLab}
