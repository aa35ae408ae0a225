"""Writes the reference's tables of scenario keys and of commands' options: `python -m tests.docs.tables`.

A key's meaning is the docstring under its field, and an option's is its help, so each is written once. In a
page, whatever stands between one of these comments and the next `<!-- end -->` is replaced:

    <!-- keys Delay -->                 the keys that this settings class, or each of several, declares
    <!-- keys Llm: turns turn_gap -->   only these keys, which the class's other table then leaves out
    <!-- options incident import -->    a command's options
    <!-- kinds faults -->               a link to each kind of fault

A built-in fault that has no section gets one, at the end of its page.
"""

import inspect
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import get_args

from pydantic.json_schema import models_json_schema

from tailfault.faults.kinds import FAULT_KINDS
from tailfault.scenario.json_schema import KINDS_BY_SECTION, WrittenForms, describe_kind
from tailfault.scenario.scenario import Outline
from tailfault.settings import Settings
from tests.docs.commands import CLI
from tests.docs.manual import REFERENCE

REFRESH = "python -m tests.docs.tables"
FAULTS_PAGE = REFERENCE / "faults.md"

_MARKED = re.compile(r"<!-- (keys|options|kinds) (.+?) -->\n(.*?)<!-- end -->", re.DOTALL)


@dataclass(frozen=True)
class Table:
    page: Path
    sort: str
    subject: str
    """What follows the sort in its comment."""
    written: str

    def __str__(self):
        return f"{self.page.name}: {self.sort} {self.subject}"


def tables_in_the_reference():
    return [
        Table(page, *marked.groups())
        for page in sorted(REFERENCE.glob("*.md"))
        for marked in _MARKED.finditer(page.read_text(encoding="utf-8"))
    ]


def current_text(sort, subject):
    return {"keys": _keys_table, "options": _options_table, "kinds": _fault_links}[sort](subject)


@cache
def settings_classes():
    """Every class that declares keys of a scenario, by name."""
    found = [Outline, *(kind for kinds in KINDS_BY_SECTION.values() for kind in kinds.built_in.values())]
    for model in found:
        nested = [each for field in model.model_fields.values() for each in _classes_in(field.annotation)]
        bases = [base for base in model.__mro__ if issubclass(base, Settings)]
        found += [each for each in dict.fromkeys((*nested, *bases)) if each not in found]
    by_name = {model.__name__: model for model in found}
    assert len(by_name) == len(found), "two settings classes share a name"
    return by_name


def _classes_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation
    for argument in get_args(annotation):
        yield from _classes_in(argument)


def declared_keys(model):
    """Those in its own body, as a scenario spells them."""
    own = [name for name in inspect.get_annotations(model) if name in model.model_fields and name != "kind"]
    return [model.model_fields[name].alias or name for name in own]


def keys_shown(subject):
    """The rows of a `keys` table, each as a class and a key."""
    names, _, chosen = subject.partition(": ")
    if chosen:
        return [(settings_classes()[names], key) for key in chosen.split()]
    parts = [table.subject for table in tables_in_the_reference() if ": " in table.subject]
    elsewhere = {row for part in parts for row in keys_shown(part)}
    models = [settings_classes()[name] for name in names.split()]
    return [(model, key) for model in models for key in declared_keys(model) if (model, key) not in elsewhere]


@cache
def _schemas():
    models = [(model, "validation") for model in settings_classes().values()]
    references, schema = models_json_schema(models, ref_template="{model}", schema_generator=WrittenForms)
    return {model: schema["$defs"][reference["$ref"]] for (model, _), reference in references.items()}


def _keys_table(subject):
    return _markdown("Key", [_key_row(model, key) for model, key in keys_shown(subject)])


def _key_row(model, key):
    schema = _schemas()[model]
    own = schema["properties"][key]
    inherited = _schemas()[model.__base__]["properties"].get(key, {})
    meaning = own.get("description", "")
    default = "required" if key in schema.get("required", ()) else _as_code(own.get("default"))
    return f"`{key}`", default, "As for every kind." if meaning == inherited.get("description") else meaning


def options_of(command):
    return [param for param in command.params if param.opts[0].startswith("--")]


def _options_table(subject):
    command = CLI
    for name in subject.split():
        command = command.commands[name]
    context = command.make_context(subject, [], resilient_parsing=True)
    rows = [
        (
            f"`{option.get_help_record(context)[0]}`",
            "required" if option.required else _as_code(option.default or None),
            option.help,
        )
        for option in options_of(command)
    ]
    return _markdown("Option", rows)


def _fault_links(_):
    links = ",\n".join(f"[`{kind}`](#{kind})" for kind in sorted(FAULT_KINDS.built_in))
    return f"The kinds are\n{links}.\n"


def _as_code(default):
    match default:
        case None:
            return ""
        case bool():
            return f"`{str(default).lower()}`"
        case float():
            return f"`{default:g}`"
        case "0us":
            return "`0`"
    return f"`{default}`"


def _markdown(first_heading, rows):
    """The column of defaults is left out where it would be empty."""
    columns = (0, 1, 2) if any(default for _, default, _ in rows) else (0, 2)
    heading, *body = [
        " | ".join(row[at].replace("|", "\\|") for at in columns)
        for row in ((first_heading, "Default", "Meaning"), *rows)
    ]
    return f"| {heading} |\n{'|---' * len(columns)}|\n" + "".join(f"| {line} |\n" for line in body)


def sections_for_new_faults():
    page = FAULTS_PAGE.read_text(encoding="utf-8")
    return "".join(
        f"\n### `{name}`\n\n{describe_kind(kind)}\n"
        + (f"\n<!-- keys {kind.__name__} -->\n<!-- end -->\n" if declared_keys(kind) else "")
        for name, kind in FAULT_KINDS.built_in.items()
        if f"\n### `{name}`\n" not in page
    )


def _refreshed(marked):
    sort, subject, _ = marked.groups()
    return f"<!-- {sort} {subject} -->\n{current_text(sort, subject)}<!-- end -->"


def refresh():
    added = sections_for_new_faults()
    with FAULTS_PAGE.open("a", encoding="utf-8") as page:
        page.write(added)
    for path in sorted(REFERENCE.glob("*.md")):
        text = path.read_text(encoding="utf-8")
        fresh = _MARKED.sub(_refreshed, text)
        if fresh != text:
            path.write_text(fresh, encoding="utf-8")
            print(f"refreshed {path.name}")


if __name__ == "__main__":
    refresh()
