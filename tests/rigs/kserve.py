"""KServe's own model server. It binds every address, so it runs only behind a namespace's prefix."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.rigs.command import wait_until
from tests.rigs.networks import missing_rig

HTTP_PORT, GRPC_PORT = 8080, 8081
_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tailfault-rigs/kserve")


@contextmanager
def kserve(prefix, folder):
    """Gives the file in which its model writes a line for each frame: the input's name and a hash."""
    if not (_HOME / "installed").exists():
        missing_rig("KServe is not installed; run .ci/install-kserve")
    seen, log = folder / "seen.txt", folder / "kserve.log"
    command = [*prefix, _HOME / "bin/python", "-P", Path(__file__).with_name("kserve_model.py"), seen]
    with log.open("w") as output:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def listening():
        assert server.poll() is None, log.read_text()
        return all(sign in log.read_text() for sign in ("Uvicorn running", "Starting gRPC server on"))

    try:
        wait_until(listening, 180, "KServe's start")
        yield seen
    finally:
        server.kill()
        server.wait()
