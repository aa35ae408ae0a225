"""`tailfault incident shrink`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tailfault import units
from tailfault.cli.options import ScenarioFile, Seed, amount, new_run_folder
from tailfault.errors import BadInput, Exit

_BY_ENDING = {"broken": Exit.ENVIRONMENT, "interrupted": Exit.INTERRUPTED}


def shrink(
    scenario: ScenarioFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The smaller scenario; a new file.")],
    runs: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="A new or empty folder for the trials. Default: runs/NAME-shrink-TIME."
        ),
    ] = None,
    time: Annotated[str, typer.Option(metavar="DURATION", help="How long the search may take.")] = "10min",
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Then run the result once, and say whether it is blamed.")
    ] = False,
    seed: Seed = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Allow targets outside the lab and loopback.")
    ] = False,
) -> None:
    """Find the fewest episodes of a timeline, and the lowest load, that still breach an SLO.

    Exits 3 if no episode was shown to breach, the search could not finish, or --confirm did not confirm.
    """
    from tailfault.cli.live import LiveView
    from tailfault.cli.screen import console, say
    from tailfault.experiments.trial import trial
    from tailfault.features.search.shrink import search
    from tailfault.features.search.shrink.confirming import confirmation, stopping_rule
    from tailfault.features.search.shrink.incident import IncidentTimeline
    from tailfault.features.search.shrink.report import RECORD, findings, write_record
    from tailfault.features.search.shrink.smaller import write_smaller
    from tailfault.scenario.saved_run import open_scenario

    time_s = amount(units.DURATION, time, "--time")
    loaded = open_scenario(scenario).scenario
    seed = loaded.seed_for_a_run(seed)
    incident = IncidentTimeline.of(loaded, seed)
    folder = runs or new_run_folder(f"{scenario.stem}-shrink")
    _check_free(out, folder, [out, *incident.recorded.files(out.parent / out.stem).values()])
    screen = console()
    say(screen, f"Shrinking for up to {time_s:g} s. Seed {seed}. Ctrl-C heals and keeps what was shown.")
    with LiveView(screen, yes) as view:
        shrunk = search.shrink(incident, time_s, folder, view, partial(say, screen))
        write_record(folder, shrunk)
        sentences = list(findings(shrunk))
        say(screen, "\n".join(["", *sentences, f"Every trial: {folder / RECORD}"]))
        if not shrunk.kept or shrunk.load is None:
            say(screen, "No scenario was written.")
            raise typer.Exit(_BY_ENDING.get(shrunk.ending, Exit.INCONCLUSIVE))

        smaller = write_smaller(incident, shrunk, sentences, scenario.name, seed, out)
        say(screen, "\n".join([f"\nScenario: {out}", *smaller.remarks]))

        confirmed = True
        if confirm and shrunk.ending in ("settled", "out_of_time"):
            summary = trial(smaller.scenario, seed, folder / "confirm", view, stopping_rule(smaller))
            confirmed, sentence = confirmation(smaller, summary)
            say(screen, f"\n{sentence}\nReport: {folder / 'confirm' / 'report.html'}")
    usual = Exit.PASS if shrunk.is_complete and confirmed else Exit.INCONCLUSIVE
    raise typer.Exit(_BY_ENDING.get(shrunk.ending, usual))


def _check_free(out: Path, folder: Path, files: list[Path]) -> None:
    from tailfault.store.writer import check_free

    for file in files:
        if file.is_file() or file.is_dir():
            raise BadInput(
                f"{file} already exists and is never overwritten; remove it or choose another --out"
            )
        check_free(file)
    if folder.resolve().is_relative_to(out.resolve()):
        raise BadInput("--out is the file to write, and --runs a folder; give them different names")
    try:
        check_free(folder)
    except BadInput as error:
        raise BadInput(str(error).replace("--out", "--runs")) from None
