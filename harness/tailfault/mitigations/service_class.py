"""To be written."""

from tailfault.mitigations.mitigation import Mitigation


class ServiceClass(Mitigation):
    kind: str = "service_class"
