"""The `tailfault` fixture. pytest always loads this, so the rest is imported only when it is used."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tailfault.api import FilePath, Held, Result


class Tailfault:
    def __init__(self, request: pytest.FixtureRequest, folder: Path) -> None:
        self._request = request
        self._folders = (folder / f"tailfault-{number}" for number in count(1))

    def run(self, scenario: "FilePath | Mapping[str, Any]", **options: Any) -> "Result":
        """As `tailfault.api.run`. A relative file is beside the test's own, and `out` may be left out."""
        from tailfault import api

        options.setdefault("out", next(self._folders))
        found = scenario if isinstance(scenario, Mapping) else self._request.path.parent / scenario
        result = api.run(found, **options)
        self._request.node.user_properties.append(("tailfault_run", str(result.folder)))
        return result

    def hold(self, fault: str | Mapping[str, Any], **options: Any) -> "AbstractContextManager[Held]":
        """As `tailfault.api.hold`."""
        from tailfault import api

        return api.hold(fault, **options)


@pytest.fixture
def tailfault(request: pytest.FixtureRequest, tmp_path: Path) -> Tailfault:
    """Runs a scenario, or holds one network fault in a `with` block."""
    return Tailfault(request, tmp_path)
