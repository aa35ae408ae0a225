"""The JSON Schema of settings as people write them, where pydantic would give the values that they become.

A validator that runs before a field's own type hides what it reads. Units are recognised exactly. For any
other, the short forms that go with the field's type are allowed, such as one item for a list of one.
"""

import ast
import contextlib
import functools
import inspect
import itertools
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from pydantic.json_schema import CoreRef, GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from tailfault.units import Dimension

_NUMBER = r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_SCALARS = {"string": "1", "number": 1, "boolean": True}
_NOT_KEYWORDS = ("ge", "gt", "le", "lt")
"""pydantic leaves these behind where it can't tell that a limit is on a number."""


class WrittenForms(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        shape = super().generate_inner(schema)
        return {key: value for key, value in shape.items() if key not in _NOT_KEYWORDS}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        if dimension := _dimension_in(schema):
            name, reference = self.get_cache_defs_ref_schema(CoreRef(dimension.name.replace(" ", "_")))
            self.definitions[name] = _quantity(dimension)
            about = f"{dimension.name.capitalize()}, such as {dimension.example}."
            return {"allOf": [reference], "description": about}
        shape = super().function_before_schema(schema)
        return shape if "json_schema_input_schema" in schema else _with_short_forms(shape, schema["function"])

    def function_wrap_schema(self, schema: core_schema.WrapValidatorFunctionSchema) -> JsonSchemaValue:
        shape = super().function_wrap_schema(schema)
        return _with_short_forms(shape, schema["function"]) if shape.get("type") == "object" else shape

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        shape, default = self.generate_inner(schema["schema"]), schema.get("default")
        if dimension := _dimension_in(schema):
            default = dimension.format(default) if isinstance(default, int | float) else None
        return {**shape, "default": default} if isinstance(default, str | int | float) else shape

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        shape, model = super().model_schema(schema), schema["cls"]
        shape.pop("title", None)
        for name, about in _field_docstrings(model).items():
            if field := model.model_fields.get(name):
                shape.get("properties", {}).get(field.alias or name, {})["description"] = about
        return shape

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        shape = super().tuple_schema(schema)
        if "prefixItems" in shape:  # draft 7's name for it
            shape["items"] = shape.pop("prefixItems")
        return shape

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        """Another package's field may read anything."""
        return {}


def _dimension_in(schema: Mapping[str, Any]) -> Dimension | None:
    """That of a quantity, however many checks are wrapped around it."""
    if schema["type"] == "function-before":
        owner = getattr(schema["function"]["function"], "__self__", None)
        if isinstance(owner, Dimension):
            return owner
    return _dimension_in(schema["schema"]) if "schema" in schema else None


def _quantity(dimension: Dimension) -> JsonSchemaValue:
    spellings = "|".join(map(_in_either_case, (*dimension.units, *dimension.aliases)))
    return {
        "type": ["string", "number"],
        "pattern": rf"^\s*({_NUMBER}\s*({spellings})|0)\s*$",
        "patternErrorMessage": f"Write {dimension.name} with its unit, such as {dimension.example}.",
        "examples": [dimension.example],
        "if": {"type": "number"},
        "then": {"const": 0, "errorMessage": f"This needs a unit, as in {dimension.example}."},
    }


def _in_either_case(unit: str) -> str:
    """A schema's patterns take no flags."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", unit.lower())


def _with_short_forms(shape: JsonSchemaValue, validator: Mapping[str, Any]) -> JsonSchemaValue:
    if "anyOf" in shape:
        return {**shape, "anyOf": [_with_short_forms(each, validator) for each in shape["anyOf"]]}
    if "properties" in shape:
        return {**shape, "type": ["object", "string", "boolean", "null"]}
    if "$ref" in shape:
        return {"anyOf": [shape, {"type": "string"}]}
    if "enum" in shape or "const" in shape:
        return {"anyOf": [shape, {"type": "boolean"}]} if _lets_through(validator, True) else shape
    match shape:
        case {"type": "array", "items": dict(item)}:
            item = {**item, "type": ["string", "integer"]} if item.get("type") == "string" else item
            return {"anyOf": [{**shape, "items": item}, item]}
        case {"type": "object", "additionalProperties": {"type": "integer"}}:
            return {"anyOf": [shape, {"type": "array", "items": {"type": "string"}}]}
        case {"type": "object", "additionalProperties": dict(value)} if "$ref" not in value:
            return {"anyOf": [shape, value]}
        case {"type": "object"}:
            return {**shape, "type": ["object", "null"]}
        case {"type": "string" | "integer" | "number" as own}:
            others = ("number", "boolean") if own == "string" else ("string",)
            taken = [other for other in others if _lets_through(validator, _SCALARS[other])]
            return {**shape, "type": [own, *taken]} if taken else shape
    return shape


def _lets_through(validator: Mapping[str, Any], sample: object) -> bool:
    """One that needs the context of a file can't be asked, and has the benefit of the doubt."""
    if validator["type"] != "no-info":
        return True
    try:
        validator["function"](sample)
    except Exception:  # whatever another package's validator raises, it does not take this
        return False
    return True


def _field_docstrings(model: type) -> dict[str, str]:
    found: dict[str, str] = {}
    for ancestor in reversed(model.__mro__):
        if "__pydantic_fields__" in vars(ancestor) and (module := inspect.getmodule(ancestor)):
            found |= _docstrings_in(module).get(ancestor.__name__, {})
    return found


@functools.cache
def _docstrings_in(module: ModuleType) -> dict[str, dict[str, str]]:
    """By class and field. pydantic can read them too, but would then do so whenever a command starts."""
    found: dict[str, dict[str, str]] = {}
    with contextlib.suppress(OSError):  # a package may come without its source
        classes = [
            each for each in ast.parse(inspect.getsource(module)).body if isinstance(each, ast.ClassDef)
        ]
        for definition in classes:
            for statements in itertools.pairwise(definition.body):
                match statements:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(
                        value=ast.Constant(value=str(text))
                    ):
                        found.setdefault(definition.name, {})[name] = " ".join(text.split())
    return found
