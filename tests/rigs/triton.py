"""NVIDIA's Triton server, with small models on its Python backend."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.rigs.command import wait_until
from tests.rigs.networks import missing_rig

HTTP_PORT, GRPC_PORT, METRICS_PORT = 8000, 8001, 8002
BATCH = 8
_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tailfault-rigs/triton")

_IMAGE = 'input {name: "image" data_type: TYPE_STRING dims: 1}'


def _python_model(inputs, output="FP32", more=""):
    return f"""backend: "python" instance_group {{kind: KIND_CPU}} max_batch_size: {BATCH} {inputs}
        output {{name: "brightest" data_type: TYPE_{output} dims: 1}} {more}"""


def _models(inputs):
    optional = " ".join(
        f'input {{name: "{name}" data_type: TYPE_{kind} dims: {dims} optional: true}}'
        for name, (kind, dims) in inputs.items()
    )
    full_batches = f"dynamic_batching {{preferred_batch_size: {BATCH} max_queue_delay_microseconds: 1500000}}"
    queue_of_one = "dynamic_batching {default_queue_policy {max_queue_size: 1}}"
    return {
        "witness": _python_model(optional),
        "half": _python_model(_IMAGE, "FP16"),
        "broken": _python_model(_IMAGE),
        "narrow": _python_model(_IMAGE, more=queue_of_one),
        "batched": _python_model(_IMAGE, more=full_batches),
        "chain": f"""platform: "ensemble" max_batch_size: {BATCH} {_IMAGE}
            output {{name: "brightest" data_type: TYPE_FP32 dims: 1}}
            ensemble_scheduling {{step {{model_name: "batched" model_version: -1
                input_map {{key: "image" value: "image"}}
                output_map {{key: "brightest" value: "brightest"}}}}}}""",
    }


def _environment(seen):
    """The backend embeds the environment's Python, and finds its library and packages by these."""
    ask = [_HOME / "bin/python", "-c", "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))"]
    return os.environ | {
        "PATH": f"{_HOME / 'bin'}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": subprocess.check_output(ask, text=True).strip(),
        "SEEN": str(seen),
    }


@contextmanager
def triton(prefix, address, folder, inputs):
    """Gives the file in which the model `witness` writes a line for each frame: its input's name and a hash.

    `inputs` has the type and dimensions of each input that `witness` takes. The other models take an image:
    `half` answers in FP16, `broken` fails, `narrow` is slow and queues one frame, and `chain` is an ensemble
    around `batched`, which waits for a full batch.
    """
    if not (_HOME / "installed").exists():
        missing_rig("Triton is not installed; run .ci/install-triton")
    seen, log, repository = folder / "seen.txt", folder / "triton.log", folder / "models"
    for name, config in _models(inputs).items():
        (repository / name / "1").mkdir(parents=True)
        (repository / name / "config.pbtxt").write_text(config)
        shutil.copy(Path(__file__).with_name("triton_model.py"), repository / name / "1/model.py")
    region = f"tailfault_triton_{os.getpid()}_"
    options = [
        f"--model-repository={repository}",
        f"--backend-directory={_HOME / 'server/backends'}",
        "--disable-auto-complete-config",
        "--pinned-memory-pool-byte-size=0",
        f"--backend-config=python,shm-region-prefix-name={region}",
        *(f"--{service}-address={address}" for service in ("http", "grpc", "metrics")),
    ]
    with log.open("w") as output:
        server = subprocess.Popen(
            [*prefix, _HOME / "server/bin/tritonserver", *options],
            env=_environment(seen),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def listening():
        assert server.poll() is None, log.read_text()
        return "Started Metrics Service" in log.read_text()

    try:
        wait_until(listening, 180, "Triton's start")
        yield seen
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # each model is a process of its own
        server.wait()
        for shared_memory in Path("/dev/shm").glob(f"{region}*"):
            shared_memory.unlink()
