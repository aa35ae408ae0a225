"""What the manual points at exists, and what the product offers is in the manual."""

import re
from typing import get_args
from urllib.parse import unquote, urlsplit

import pytest
from pydantic import BaseModel

from tailfault.faults.kinds import FAULT_KINDS
from tailfault.labs.kinds import LAB_KINDS
from tailfault.mitigations.kinds import MITIGATION_KINDS
from tailfault.scenario.scenario import Outline
from tailfault.workloads.kinds import WORKLOAD_KINDS
from tests.docs.commands import subcommands
from tests.docs.manual import BLOCKS, PAGES, README, ROOT, SPANS

KINDS = [kinds.built_in for kinds in (FAULT_KINDS, LAB_KINDS, MITIGATION_KINDS, WORKLOAD_KINDS)]
# How the options of other programs begin, by the page that names them.
OTHERS_OPTIONS = {
    "containers.md": ("--file", "--build-arg"),
    "incident-files.md": ("--apple-time",),
    "llm.md": ("--enable-prompt-tokens-details", "--ssl-"),
    "prometheus.md": ("--metrics", "--collect-interval"),
    "ssh.md": ("--context", "--namespace", "--token"),
    "traces.md": ("--burstiness",),
}
WORDS_IN_CODE = {word for code in (*BLOCKS, *SPANS) for word in re.findall(r"[\w-]+", code.text)}


def local_links(page):
    """Each as a path and an anchor."""
    for link in map(urlsplit, page.links):
        if not link.scheme:
            yield (page.path.parent / unquote(link.path)).resolve() if link.path else page.path, link.fragment


@pytest.mark.parametrize("page", PAGES.values(), ids=str)
def test_links_lead_somewhere(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in local_links(page)
        if not path.exists() or (anchor and anchor not in PAGES[path].anchors)
    ]

    assert broken == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [README.path]
    for path in reached:
        reached += {linked for linked, _ in local_links(PAGES[path]) if linked in PAGES} - set(reached)

    assert PAGES.keys() - set(reached) == set()


def test_a_path_in_the_checkout_exists():
    """The package's own are written from the package, as `labs/compose.py`."""
    bases = (ROOT, ROOT / "harness/tailfault")
    folders = {path.name for base in bases for path in base.iterdir() if path.is_dir()} - {"runs", ".venv"}
    paths = [span for span in SPANS if re.fullmatch(r"[a-z_.]+/[a-z0-9_./-]*", span.text)]

    missing = [
        f"{span} {span.text}"
        for span in paths
        if span.text.partition("/")[0] in folders and not any((base / span.text).exists() for base in bases)
    ]

    assert missing == []


def test_an_option_that_is_named_alone_is_ours_or_known_to_be_anothers():
    options = [option for command in subcommands() for option in command.params]
    ours = {"--help", *(flag for option in options for flag in (*option.opts, *option.secondary_opts))}
    for benchmark in ROOT.glob("benchmarks/**/*.py"):
        ours.update(re.findall(r'add_argument\(\s*"(--[\w-]+)', benchmark.read_text()))

    unknown = [
        f"{span} {flag[0]}"
        for span in SPANS
        if (flag := re.match(r"--[\w-]+", span.text))
        and flag[0] not in ours
        and not flag[0].startswith(OTHERS_OPTIONS.get(span.page.name, ()))
    ]

    assert unknown == []


def test_every_command_and_option_is_in_the_manual():
    missing = [
        command.name for command in subcommands() if command.name and command.name not in WORDS_IN_CODE
    ]
    missing += [
        f"{command.name} {option.opts[0]}"
        for command in subcommands()
        for option in command.params
        if option.opts[0].startswith("--") and option.opts[0] not in WORDS_IN_CODE
    ]

    assert missing == []


def test_every_kind_and_scenario_key_is_in_the_manual():
    models = [Outline, *(model for kinds in KINDS for model in kinds.values())]
    for model in models:
        nested = {each for field in model.model_fields.values() for each in models_in(field.annotation)}
        models += nested - set(models)

    missing = [name for kinds in KINDS for name in kinds if name not in WORDS_IN_CODE]
    missing += [
        f"{model.__name__}.{field.alias or name}"
        for model in models
        for name, field in model.model_fields.items()
        if (field.alias or name) not in WORDS_IN_CODE
    ]

    assert missing == []


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)
