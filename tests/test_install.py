"""What is in the wheel, and what it says about what is not. `cli/test_runs.py` runs its demo."""

import email
import zipfile
from typing import get_args

import pytest

from tailfault.installation import Extra, ShippedFolder
from tests.rigs.wheel import CHECKOUT

pytestmark = pytest.mark.xdist_group("wheel")


def test_the_wheel_holds_the_package_its_presets_and_its_licence_and_nothing_else(installed_wheel):
    homes = {"harness/tailfault": "tailfault"} | {
        section: f"tailfault/_shipped/{section}" for section in get_args(ShippedFolder)
    }
    expected = {
        f"{inside}/{path.relative_to(CHECKOUT / folder)}"
        for folder, inside in homes.items()
        for path in (CHECKOUT / folder).rglob("*")
        if path.is_file()
        and not any(part == "__pycache__" or part.startswith("clab-") for part in path.parts)
    }

    with zipfile.ZipFile(installed_wheel.file) as wheel:
        about = {name.partition("/")[2]: name for name in wheel.namelist() if ".dist-info/" in name}
        metadata = email.message_from_bytes(wheel.read(about["METADATA"]))
        assert set(wheel.namelist()) - set(about.values()) == expected
    assert "licenses/LICENSE" in about and metadata["License-Expression"] == "MIT"
    assert set(get_args(Extra)) <= set(metadata.get_all("Provides-Extra"))


@pytest.mark.parametrize(
    ("extra", "workload"),
    [
        ("grpc", {"kind": "camera", "protocol": "grpc"}),
        ("tokenizer", {"kind": "llm", "rate": "1/s", "tokenizer": "input"}),
        ("video", {"kind": "camera", "frames": "input"}),
    ],
)
def test_a_missing_extra_names_itself_before_anything_starts(tailfault, installed_wheel, extra, workload):
    tailfault.program = installed_wheel.program
    tailfault.write("never read", "input")

    assert tailfault.run({"workloads": {"a": workload}}) == 2
    assert f'pip install ".[{extra}]"' in tailfault.output
    assert not tailfault.out.exists()
