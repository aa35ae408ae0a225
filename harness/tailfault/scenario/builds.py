"""The `builds` key."""

from tailfault.settings import Settings


class Build(Settings):
    url: str | None = None

    def describe(self) -> str:
        return self.url or "the simulated server"
