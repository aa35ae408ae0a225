"""The `path` key."""

from tailfault.settings import Settings


class PathLimits(Settings):
    pass
