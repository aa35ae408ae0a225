"""Your own disturbance, such as a training job: a command to start it, and perhaps one to stop it."""

from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer

from tailfault.agent.changes import Command
from tailfault.faults.fault import NodeFault
from tailfault.nodes.topology import Link
from tailfault.redaction import REMOVED, command_without_secrets


def _through_a_shell_if_text(command: object) -> object:
    if REMOVED in str(command):
        raise ValueError(f"has {REMOVED} where a secret was left out of a saved run; put the value back")
    return ("sh", "-c", command) if isinstance(command, str) and command.strip() else command


Words = Annotated[
    tuple[str, ...], BeforeValidator(_through_a_shell_if_text), PlainSerializer(command_without_secrets)
]


class UserCommand(NodeFault):
    kind: str = "command"
    start: Words = Field(min_length=1, repr=False)
    """The command that starts the disturbance: a list of words, or a string for `sh -c`. It may exit 0 at
    once or run on; any other status ends the run."""
    stop: Words = Field((), repr=False)
    """A command to run when the window ends, which must exit 0 within 30 s. Whatever `start` left running is
    then ended."""

    def change(self) -> Command:
        return Command(self.start, self.stop)

    def describe(self, link: Link, window_s: float) -> str:
        return f"your own command on {self.where(link)}"
