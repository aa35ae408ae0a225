"""Starts one of our programs where there is only a Python, given any way to run a command there."""

import importlib.util
import shlex
from collections.abc import Callable, Sequence

from tailfault.errors import EnvironmentFailure
from tailfault.nodes import libraries
from tailfault.nodes.bootstrap import AT_THE_PROMPT
from tailfault.nodes.bundle import agent_bundle, program_bundle
from tailfault.nodes.child import Message
from tailfault.nodes.handshake import Ended, Handshake, Refusal
from tailfault.nodes.node import AGENT_MODULES, OBSERVER
from tailfault.wire.child import Child, Process

PATIENCE_S = 30.0

_OLDEST_FOR_THE_AGENT, _OLDEST_FOR_THE_REST = [3, 9], [3, 11]
_NAME_ANOTHER = "install one there, or name one as the node's `python`"


def start_remotely(
    name: str,
    module: str,
    launch: Callable[[Sequence[str]], Process],
    python: str = "python3",
    sudo: bool = False,
    patience_s: float = PATIENCE_S,
) -> Child:
    """Returns once the node has the code. Several threads may call it at once.

    `launch` gets a command whose words need no quoting, and gives a process with buffered streams.
    With `sudo`, the agent becomes root if it is not. No step waits longer than `patience_s`.
    """
    process = launch([python, *AT_THE_PROMPT])
    handshake = Handshake(process, patience_s)
    try:
        if module in AGENT_MODULES:
            _start_agent(handshake, python, module, sudo and module != OBSERVER)
        else:
            _start_program(handshake, python, module)
    except BaseException as error:
        handshake.abandon()
        if isinstance(error, Refusal):
            raise EnvironmentFailure(f"could not start {name}: {error}") from None
        raise
    handshake.finish()
    return Child(name, process)


def _start_agent(handshake: Handshake, python: str, module: str, sudo: bool) -> None:
    greeting = _greet(handshake, python, _OLDEST_FOR_THE_AGENT)
    if sudo and not greeting["is_root"]:
        _become_root(handshake, greeting["executable"])
    bundle = agent_bundle(_shares_our_bytecode(greeting))
    handshake.ask("hold", bundle, size=len(bundle))
    handshake.ask("run", module=module, options=["-I", "-S", "-B"], environment=greeting["environment"])


def _start_program(handshake: Handshake, python: str, module: str) -> None:
    greeting = _greet(handshake, python, _OLDEST_FOR_THE_REST)
    bundle = program_bundle(_shares_our_bytecode(greeting))
    handshake.ask("hold", bundle, size=len(bundle))
    options = ["-I", "-B"]
    if _needs_our_libraries(handshake, python, module):
        bundle = libraries.library_bundle(module)
        handshake.ask("unpack", bundle, size=len(bundle))
        options.append("-S")  # so that none of the node's own libraries mixes with ours
    handshake.ask("run", module=module, options=options, environment={})


def _greet(handshake: Handshake, python: str, oldest: list[int]) -> Message:
    needed = f"Python {_dotted(oldest)} or newer is needed; {_NAME_ANOTHER}"
    try:
        greeting = handshake.greet()
    except Ended as ended:
        if "Unknown option: -I" in ended.last_words:
            raise Refusal(f"{python} is Python 2, and {needed}") from None
        if ended.status and python in ended.last_words and _says_missing(ended.last_words):
            raise Refusal(f"{python} was not found ({ended.last_words}). {needed}") from None
        if ended.status == 0:
            raise Refusal(f"{ended}; the command must pass its input on, as `kubectl exec -i` does") from None
        raise
    if greeting["version"] < oldest:
        raise Refusal(f"{python} is Python {_dotted(greeting['version'])}, and {needed}")
    return greeting


def _become_root(handshake: Handshake, executable: str) -> None:
    try:
        handshake.ask("sudo")
        handshake.greet()
    except Refusal as refusal:
        raise Refusal(
            f"faults need root, and sudo failed ({refusal}). Let this user run {executable} through sudo"
            " with NOPASSWD, or log in as root; if it has the capabilities already, set `sudo: false`"
        ) from None


def _needs_our_libraries(handshake: Handshake, python: str, module: str) -> bool:
    required = libraries.requirements(module)
    survey = libraries.Survey(**handshake.ask("survey", distributions=[each.name for each in required]))
    lacking = libraries.lacking(module, survey)
    if lacking and (obstacle := libraries.why_ours_cannot_load(module, survey)):
        raise Refusal(
            f"{python} lacks {', '.join(map(str, lacking))}, and ours cannot be sent, because {obstacle}."
            f" In a virtual environment there, run `pip install {shlex.join(map(str, required))}`, and name"
            " its interpreter as the node's `python`"
        )
    return bool(lacking)


def _shares_our_bytecode(greeting: Message) -> bool:
    return bool(greeting["magic"] == importlib.util.MAGIC_NUMBER.hex())


def _says_missing(words: str) -> bool:
    return any(phrase in words.lower() for phrase in ("not found", "no such file"))


def _dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))
