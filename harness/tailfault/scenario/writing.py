"""A scenario as a file to keep: only what was set, with no secret, and paths from where it lies."""

import io
import os
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML

from tailfault.installation import ShippedFolder, shipped_presets
from tailfault.scenario.identity import all_paths
from tailfault.scenario.plan import Plan
from tailfault.scenario.secrets import left_out, with_texts

_WIDTH = 108


def as_written(plan: Plan, folder: Path) -> dict[str, Any]:
    scenario, outline = plan.scenario, plan.scenario.outline
    data: dict[str, Any] = {"version": outline.version} | _only_set(
        YAML(typ="safe").load(plan.resolved_yaml()), outline
    )
    sections: dict[ShippedFolder, Mapping[str, BaseModel]] = {
        "workloads": scenario.workloads,
        "faults": scenario.faults,
    }
    for section, entries in sections.items():
        given = scenario.document.data[section]
        data[section] = {
            name: _over_its_preset(section, given[name], _only_set(data[section][name], each))
            for name, each in entries.items()
        }
    for key in data.keys() & {"simulator", "telemetry"}:
        data[key] = _only_set(data[key], getattr(outline, key))
    if "slos" in data:
        data["slos"] = [_only_set(*each) for each in zip(data["slos"], outline.slos, strict=True)]
    data["schedule"] = _only_set(data["schedule"], plan.schedule.settings)
    if isinstance(outline.lab, str) and outline.lab in shipped_presets("labs"):
        data |= {"lab": outline.lab} if "lab" in data else {}
    paths = {str(path) for path in all_paths(scenario)}
    moved: dict[str, Any] = with_texts(
        data, lambda _, text: os.path.relpath(text, folder.resolve()) if text in paths else text
    )
    return moved


def secret_remarks(data: Mapping[str, Any]) -> list[str]:
    return [
        f"The secret in {'.'.join(map(str, keys))} is left out; export the whole value as {variable}."
        for keys, variable in left_out(data).items()
    ]


def commented(data: Mapping[str, Any], head: Iterable[str], above: Mapping[str, str]) -> str:
    """`above` has a comment for some of the top-level keys."""
    text = io.StringIO()
    text.writelines([*map(_comment, head), "\n"])
    for key, value in data.items():
        text.write(_comment(above.get(key, "")))
        yaml = YAML(typ="safe", pure=True)
        yaml.width, yaml.sort_base_mapping_type_on_output = _WIDTH, False  # type: ignore[assignment]
        yaml.default_flow_style = None if isinstance(value, dict | list) else False
        yaml.dump({key: value}, text)
    return text.getvalue()


def _comment(sentence: str) -> str:
    plain = "".join(each if each.isprintable() else " " for each in sentence)
    lines = textwrap.wrap(plain, _WIDTH, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)


def _over_its_preset(section: ShippedFolder, given: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """A shipped preset stays a name, since its files lie wherever tailfault is installed."""
    own = given if isinstance(given, dict) else {"preset": given}
    if own.get("preset") not in shipped_presets(section):
        return saved
    return {key: saved.get(key, value) for key, value in own.items()}


def _only_set(saved: Mapping[str, Any], settings: BaseModel) -> dict[str, Any]:
    fields = type(settings).model_fields
    given = {"kind", *(fields[name].alias or name for name in settings.model_fields_set)}
    return {
        key: value
        for key, value in saved.items()
        if key in given and (value not in ([], {}) or key == "body")
    }
