"""The failures that users see as a message and an exit code, never as a traceback."""

import difflib
import errno
from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    PASS = 0
    FAIL = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    ENVIRONMENT = 4
    INTERRUPTED = 130


class TailfaultError(Exception):
    """Its message says what was wrong, where, and what to do."""

    exit_code: Exit


class BadInput(TailfaultError):
    """Something that the user gave is wrong, and nothing was changed."""

    exit_code = Exit.BAD_INPUT


class EnvironmentFailure(TailfaultError):
    """The machine, a node or a target let us down, or clean-up is incomplete."""

    exit_code = Exit.ENVIRONMENT


class CleanUpIncomplete(EnvironmentFailure):
    def __init__(self, leftovers: Iterable[str]) -> None:
        super().__init__("\n  ".join(("clean-up is incomplete; run `tailfault recover`:", *leftovers)))


def reason(error: OSError) -> str:
    """The system's own words, and the cure where they hide it."""
    said = error.strerror or str(error)
    return f"{said} (raise the limit with `ulimit -n`)" if error.errno == errno.EMFILE else said


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: its nearest choice, or else all of them."""
    options = list(choices)
    nearest = difflib.get_close_matches(word.lower(), options, n=1)
    if nearest:
        return f'did you mean "{nearest[0]}"?'
    return f"choose from {', '.join(options)}" if options else "there is none to choose from"
