"""The reference's tables say what the code does: every key, option and size limit, with its true value."""

import re
from functools import cache
from pkgutil import resolve_name

import pytest

from tailfault import units
from tailfault.scenario.json_schema import KINDS_BY_SECTION
from tests.docs import tables
from tests.docs.commands import subcommands
from tests.docs.manual import PACKAGE, REFERENCE
from tests.docs.tables import REFRESH

TABLES = tables.tables_in_the_reference()
LIMITS = {
    constant: written
    for written, constant in re.findall(
        r"^\|[^|]+\| ([^|]+) \|[^|]+<!-- ([\w.]+) --> \|$",
        (REFERENCE / "scenario.md").read_text(encoding="utf-8"),
        re.MULTILINE,
    )
}
DIMENSIONS = {"B": units.SIZE, "/s": units.BIT_RATE, " s": units.DURATION, " h": units.DURATION}


@pytest.mark.parametrize("table", TABLES, ids=str)
def test_a_table_is_current(table):
    assert table.written == tables.current_text(table.sort, table.subject), f"run `{REFRESH}`"


def test_every_fault_has_a_section():
    assert tables.sections_for_new_faults() == "", f"run `{REFRESH}`"


def test_every_kind_is_named_in_a_heading():
    pages = "".join(page.read_text(encoding="utf-8") for page in REFERENCE.glob("*.md"))
    headed = set(re.findall(r"^#+ .*?`([\w-]+)`", pages, re.MULTILINE))

    assert {name for kinds in KINDS_BY_SECTION.values() for name in kinds.built_in} - headed == set()


def test_every_key_is_in_a_table():
    shown = {row for table in TABLES if table.sort == "keys" for row in tables.keys_shown(table.subject)}

    missing = [
        f"{name}.{key}"
        for name, model in tables.settings_classes().items()
        for key in tables.declared_keys(model)
        if (model, key) not in shown
    ]

    assert missing == [], f"add the class to a `keys` comment in docs/reference, and run `{REFRESH}`"


def test_every_command_is_listed_and_has_its_options_in_a_table():
    listing = (REFERENCE / "commands.md").read_text(encoding="utf-8").partition("\n## ")[0]
    shown = {table.subject for table in TABLES if table.sort == "options"}

    assert [name for name in subcommands() if f"`{name}`" not in listing] == []
    assert {name for name, command in subcommands().items() if tables.options_of(command)} - shown == set()


def test_a_new_fault_gets_a_section_from_its_docstrings(tmp_path, monkeypatch, example_plugin):
    page = tmp_path / "faults.md"
    page.write_text(tables.FAULTS_PAGE.read_text(encoding="utf-8"), encoding="utf-8")
    monkeypatch.setattr(tables, "REFERENCE", tmp_path)
    monkeypatch.setattr(tables, "FAULTS_PAGE", page)
    for remembered in ("settings_classes", "_schemas"):
        monkeypatch.setattr(tables, remembered, cache(getattr(tables, remembered).__wrapped__))

    tables.refresh()

    listing, _, section = page.read_text(encoding="utf-8").partition("\n### `handover`\n")
    assert "[`handover`](#handover)" in listing
    assert section.startswith("\nA moment of silence")
    assert "| `gap` | `50ms` | How long nothing passes. |" in section


@pytest.mark.parametrize("constant", LIMITS)
def test_a_size_limit_has_its_constants_value(constant):
    written = LIMITS[constant]
    read = next((each.parse for end, each in DIMENSIONS.items() if written.endswith(end)), int)

    assert read(written.replace(",", "")) == resolve_name(f"tailfault.{constant}")


def test_every_limit_on_a_scenario_and_its_files_is_listed():
    folders = [PACKAGE / name for name in ("inputs", "scenario", "workloads")]
    sources = [PACKAGE / "settings.py", *(file for folder in folders for file in folder.rglob("*.py"))]
    constants = {
        ".".join((*source.relative_to(PACKAGE).with_suffix("").parts, name))
        for source in sources
        for name in re.findall(r"^(MAX_\w+) =", source.read_text(encoding="utf-8"), re.MULTILINE)
    }

    assert len(constants) > 40 and constants - LIMITS.keys() == set()
