"""A JSON Schema of scenario files, for editors. It may pass what `plan` refuses, such as a wrong name.

Which kind of settings an entry holds is decided outside the models (see `validation`), so that part is
assembled here. Each model's own shape comes from `written_forms`.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import JsonSchemaValue, models_json_schema

from tailfault import __version__
from tailfault.errors import EnvironmentFailure
from tailfault.faults.kinds import FAULT_KINDS
from tailfault.labs.kinds import LAB_KINDS
from tailfault.mitigations.kinds import MITIGATION_KINDS
from tailfault.scenario.document import read_document
from tailfault.scenario.scenario import Outline
from tailfault.scenario.written_forms import WrittenForms
from tailfault.settings import Settings
from tailfault.shipped import Shelf, shipped_presets
from tailfault.workloads.kinds import WORKLOAD_KINDS

# The newest draft that every editor reads.
_DRAFT = "http://json-schema.org/draft-07/schema#"
_DEFINITIONS = "#/definitions/"
_SHELVES: Mapping[Shelf, Mapping[str, type[Settings]]] = {
    "workloads": WORKLOAD_KINDS,
    "faults": FAULT_KINDS,
    "mitigations": MITIGATION_KINDS,
    "labs": LAB_KINDS,
}


def scenario_schema() -> JsonSchemaValue:
    """With the kinds that installed packages add."""
    shelves = {shelf: _loadable(kinds) for shelf, kinds in _SHELVES.items()}
    models: list[type[Settings]] = [
        Outline,
        *(model for kinds in shelves.values() for model in kinds.values()),
    ]
    references, generated = models_json_schema(
        [(model, "validation") for model in models],
        ref_template=_DEFINITIONS + "{model}",
        schema_generator=WrittenForms,
    )
    definitions = generated["$defs"]

    def shape_of(model: type[Settings]) -> Any:
        return definitions[references[model, "validation"]["$ref"].removeprefix(_DEFINITIONS)]

    outline = shape_of(Outline)
    sections = outline["properties"]
    for shelf, kinds in shelves.items():
        shapes = {name: _kind(model, shape_of(model)) for name, model in kinds.items()}
        entry = _entry(shelf, shapes)
        sections["lab" if shelf == "labs" else shelf] |= (
            entry if shelf == "labs" else {"additionalProperties": entry}
        )
    for key in sections.keys() - {"lab", *outline["required"]}:
        sections[key] = _or_empty(sections[key])
    root = {**outline, "type": "object", "description": f"A scenario, as tailfault {__version__} reads it."}
    return {"$schema": _DRAFT, **root, "definitions": _only_used(definitions, root)}


def _loadable(kinds: Mapping[str, type[Settings]]) -> dict[str, type[Settings]]:
    """A broken package fails only the scenarios that name its kind."""
    loaded = {}
    for name in kinds:
        try:
            loaded[name] = kinds[name]
        except EnvironmentFailure:
            continue
    return loaded


def _kind(model: type[Settings], shape: JsonSchemaValue) -> JsonSchemaValue:
    """A kind has a file to itself, whose docstring describes it if the class's does not."""
    about = model.__doc__ or inspect.getdoc(inspect.getmodule(model)) or ""
    return {
        "description": " ".join(about.partition("\n\n")[0].split()),
        "properties": shape["properties"] | {"kind": {}, "preset": {}},
        "additionalProperties": shape.get("additionalProperties", True),
        "if": {"required": ["preset"]},
        "else": {"required": shape.get("required", [])},
    }


def _entry(shelf: Shelf, kinds: Mapping[str, JsonSchemaValue]) -> JsonSchemaValue:
    """A preset's name, or settings: those of the `kind` that they name, or else of their preset's."""
    presets = {name: read_document(path).data["kind"] for name, path in shipped_presets(shelf).items()}
    names = [*presets, "none"] if shelf == "labs" else list(presets)
    preset = {
        "description": "A shipped preset's name, or a file of settings.",
        "anyOf": [{"enum": names}, {"type": "string"}],
    }
    choices = [{"const": name, "description": shape["description"]} for name, shape in kinds.items()]
    settings = {
        "properties": {"kind": {"anyOf": choices}, "preset": preset},
        "if": {"required": ["preset"]},
        "then": {
            "propertyNames": {"enum": sorted({key for each in kinds.values() for key in each["properties"]})}
        },
        "else": {"required": ["kind"]},
        "allOf": [{"if": _is_of_kind(name, presets), "then": shape} for name, shape in kinds.items()],
    }
    return {"anyOf": [preset, {"type": "object", **settings}]}


def _is_of_kind(kind: str, presets: Mapping[str, str]) -> JsonSchemaValue:
    outright = {"properties": {"kind": {"const": kind}}, "required": ["kind"]}
    own_presets = [name for name, its_kind in presets.items() if its_kind == kind]
    if not own_presets:
        return outright
    by_preset = {"properties": {"preset": {"enum": own_presets}, "kind": False}, "required": ["preset"]}
    return {"anyOf": [outright, by_preset]}


def _or_empty(section: JsonSchemaValue) -> JsonSchemaValue:
    """A section whose entries are all commented out reads as null."""
    return {"anyOf": [section, {"type": "null"}]}


def _only_used(definitions: Mapping[str, JsonSchemaValue], root: JsonSchemaValue) -> dict[str, Any]:
    """The outline and the kinds stand in place, and need no second copy."""
    text = repr((root, definitions))
    return {name: shape for name, shape in definitions.items() if repr(_DEFINITIONS + name) in text}
