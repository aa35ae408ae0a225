"""`tailfault doctor`."""

import typer

from tailfault.errors import Exit


def doctor() -> None:
    """Say what this machine can do, and how to get the rest. Exits 4 if the built-in lab can't run."""
    from tailfault.cli.screen import console, say
    from tailfault.experiments.doctor import examine

    screen, ready = console(), True
    for capability in examine():
        ready = ready and (capability.works or not capability.needed)
        line = f"{'yes' if capability.works else 'no ':5}{capability.subject:31}{capability.detail}"
        say(screen, line.rstrip(), None if capability.works else "red" if capability.needed else "yellow")
    say(
        screen,
        "\nReady: try `tailfault demo`." if ready else "\nThe built-in lab cannot run in full here.",
        "bold",
    )
    raise typer.Exit(Exit.PASS if ready else Exit.ENVIRONMENT)
