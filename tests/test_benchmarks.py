"""The benchmarks are too slow for a test to run, so this notices when a change takes away a name they use."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
FEATURES = {path.parent.name for path in (ROOT / "harness/tailfault/features").rglob("__init__.py")}
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("benchmarks/*/*.py"))
    if path.parent.name != "features" or path.stem.partition("_")[0] in FEATURES
]


@pytest.mark.parametrize("module", MODULES)
def test_a_benchmark_imports(module):
    assert importlib.import_module(module).__doc__
