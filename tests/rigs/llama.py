"""A real llama-server with a small chat model, on loopback. `.ci/install-llama` installs both."""

import http.client
import os
import socket
import subprocess
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.rigs.command import wait_until
from tests.rigs.networks import missing_rig

HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tailfault-rigs", "llama")


def installed(name):
    if not (HOME / name).exists():
        missing_rig("llama-server and its model are not installed; run .ci/install-llama")
    return HOME / name


@dataclass
class LlamaServer:
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def get(self, path):
        """None unless the answer is a 200."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            try:
                connection.request("GET", path)
            except ConnectionRefusedError:
                return None
            answer = connection.getresponse()
            return answer.read().decode() if answer.status == 200 else None

    def metrics(self):
        families = text_string_to_metric_families(self.get("/metrics"))
        return {sample.name: sample.value for family in families for sample in family.samples}


def llama_command(host, port):
    options = f"--host {host} --port {port} --threads 1 --ctx-size 4096 --parallel 4 --metrics"
    return [installed("server/bin/llama-server"), "--model", installed("model.gguf"), *options.split()]


@contextmanager
def llama_server(log, *options):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        server = LlamaServer(spare.getsockname()[1])
    command = [*llama_command("127.0.0.1", server.port), *options]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            wait_until(
                lambda: process.poll() is not None or server.get("/health"), 90, "llama-server's start"
            )
            assert process.poll() is None, log.read_text()
            yield server
        finally:
            process.kill()
