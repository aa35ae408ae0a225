"""What a run pays for a lab before its first request."""

import subprocess
import sys

HEAVY = {"paramiko", "docker", "prometheus_client", "pyroute2", "cryptography"}
USED_BY_EVERY_RUN = ("labs.kinds", "labs.services", "experiments.run", "scraping.series")


def test_no_library_is_loaded_for_a_kind_of_lab_or_telemetry_that_is_not_in_use():
    modules = ", ".join(f"tailfault.{name}" for name in USED_BY_EVERY_RUN)

    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"])

    assert HEAVY.isdisjoint(loaded.decode().split())
