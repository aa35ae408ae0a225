"""A pytest plugin that forks xdist's workers from one process, so that the slow imports are done once."""

from execnet import gateway_io

from tests.rigs.forks import WITH_TAILFAULT


class _ForkedWorker(gateway_io.Popen2IOMaster):
    def __init__(self, command, execmodel):
        """`command` is a `python -c`."""
        self.popen = WITH_TAILFAULT.start(command[-1], stderr=None)
        gateway_io.Popen2IO.__init__(self, self.popen.stdin, self.popen.stdout, execmodel)


def pytest_xdist_setupnodes():
    gateway_io.Popen2IOMaster = _ForkedWorker
