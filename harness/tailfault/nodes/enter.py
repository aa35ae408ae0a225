"""`python -m tailfault.nodes.enter FILE... -- COMMAND`: nsenter, so that no tool has to be installed."""

import contextlib
import os
import sys

from tailfault.nodes import namespaces


def main(arguments: list[str]) -> None:
    split = arguments.index("--")
    files, command = arguments[:split], arguments[split + 1 :]
    folder = os.getcwd()  # noqa: PTH109  (every process of a lab starts here, and pathlib is slow to load)
    try:
        # All are opened first, because joining a mount namespace changes what /proc shows.
        for descriptor in [os.open(file, os.O_RDONLY) for file in files]:
            namespaces.join(descriptor)
    except PermissionError:
        sys.exit(f"entering {files[-1]} needs root; run tailfault with sudo")
    except OSError as error:
        sys.exit(f"cannot enter {files[-1]}: {error.strerror}")
    with contextlib.suppress(OSError):
        os.chdir(folder)
    if any(file.endswith("/ns/pid") for file in files):
        namespaces.continue_in_child()
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
