"""Cameras and their blind spells, cut to a length that does not grow with the fleet."""

from collections.abc import Iterator
from dataclasses import dataclass

from tailfault import wording
from tailfault.analysis.model.measurements import BlindSpell, CameraResult
from tailfault.analysis.model.summary import Summary
from tailfault.reports.document import Block, Bullets, Paragraph, Section, Table, dim

_TITLES = ("Camera", "Under", "Longest blind", "Began at", "Missed frames")


@dataclass(frozen=True)
class SpellCells:
    camera: str = ""
    length: str = "none"
    began: str = ""
    under: str = ""


@dataclass(frozen=True)
class CameraRow:
    missed: str
    spell: SpellCells


@dataclass(frozen=True)
class Fleet:
    workload: str
    finding: str
    """How many cameras missed a frame, in a sentence."""
    worst: list[CameraRow]
    left_out: int
    """The other cameras that missed a frame."""
    conditions: dict[str, CameraRow]


def fleets(summary: Summary, most: int) -> list[Fleet]:
    found = []
    for name, result in summary.workloads.items():
        if result.cameras is None:
            continue
        missing = [camera for camera in result.cameras.each if camera.missed_frames]
        conditions = {}
        for condition, spell in sorted(result.cameras.longest_blind.items(), key=_longest_first):
            measures = result.conditions[condition]
            missed = measures.failed if measures.deadline_misses is None else measures.deadline_misses
            no_spell = "none began" if missed else "none" if measures.scheduled else wording.NO_DATA
            cells = _spell_cells(spell) if spell else SpellCells(length=no_spell)
            conditions[condition] = CameraRow(wording.out_of(missed, measures.judged), cells)
        found.append(
            Fleet(
                workload=name,
                finding=_finding(
                    len(missing), len(result.cameras.each), summary.run.workloads[name].deadline_s
                ),
                worst=list(map(_camera_row, missing[:most])),
                left_out=len(missing[most:]),
                conditions=conditions if missing and len(conditions) > 1 else {},
            )
        )
    return found


def blind_spells(summary: Summary) -> Iterator[Section]:
    """One for each fleet, with its three worst cameras."""
    for fleet in fleets(summary, 3):
        rows = [
            [row.spell.camera, row.spell.under, row.spell.length, row.spell.began, row.missed]
            for row in fleet.worst
        ]
        blocks: list[Block] = [Paragraph(fleet.finding), Table(_TITLES, rows, text_columns=2)]
        if fleet.left_out:
            blocks.append(Paragraph(dim(f"and {fleet.left_out:,} more in summary.json")))
        if longest := [f"{when} {row.spell.length}" for when, row in fleet.conditions.items()]:
            blocks.append(Bullets([f"Longest by condition: {', '.join(longest)}"]))
        yield Section(f"Blind spells of {fleet.workload}", blocks)


def _longest_first(under: tuple[str, BlindSpell | None]) -> float:
    _, spell = under
    return -spell.length_s if spell else 0


def _finding(missing: int, cameras: int, deadline_s: float | None) -> str:
    who = f"{missing:,} of {wording.counted(cameras, 'camera')}" if missing else "No camera"
    if deadline_s is None:
        return f"{who} lost a frame. No deadline is set, so a late answer is no miss."
    return f"{who} missed the {wording.duration(1000 * deadline_s)} deadline."


def _camera_row(camera: CameraResult) -> CameraRow:
    spell = _spell_cells(camera.longest_blind) if camera.longest_blind else SpellCells()
    return CameraRow(wording.out_of(camera.missed_frames, camera.frames), spell)


def _spell_cells(spell: BlindSpell) -> SpellCells:
    under = spell.condition or "warm-up"
    return SpellCells(
        camera=str(spell.source),
        length=("at least " if spell.to_the_end else "") + wording.duration(1000 * spell.length_s),
        began=f"{spell.began_s:,.2f} s",
        under=f"washout of {under}" if spell.in_washout else under,
    )
