"""What the manual points at exists: pages and their headings, paths, Python names and options."""

import re
from pkgutil import resolve_name
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.commands import CLI
from tests.docs.manual import PACKAGE, PAGES, README, ROOT, SPANS
from tests.docs.tables import tables_in_the_reference

BASES = (ROOT, PACKAGE)
FOLDERS = {path.name for base in BASES for path in base.iterdir() if path.is_dir()} - {"runs", ".venv"}
PATHS = sorted(
    {
        span.text
        for span in SPANS
        if re.fullmatch(r"[a-z_.]+/[a-z0-9_./-]*", span.text) and span.text.partition("/")[0] in FOLDERS
    }
)
PYTHON_NAMES = sorted(
    {name[0] for span in SPANS if (name := re.match(r"tailfault\.(?!schema\.json)\w+(\.\w+)+", span.text))}
)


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


@pytest.mark.parametrize("path", PATHS)
def test_a_path_in_the_checkout_exists(path):
    """The package's own are written from the package, as `faults/kinds.py`."""
    assert any((base / path).exists() for base in BASES)


@pytest.mark.parametrize("name", PYTHON_NAMES)
def test_a_python_name_can_be_imported(name):
    assert resolve_name(name)


def test_an_option_that_is_named_alone_is_ours():
    """Write another program's option after that program's name, as `llama-server --metrics`."""
    tables = "".join(table.written for table in tables_in_the_reference() if table.sort == "options")
    rows = " ".join(re.findall(r"^\| `(.+?)`", tables, re.MULTILINE))
    ours = {"--help", *re.findall(r"--[\w-]+", rows)}
    ours.update(flag for option in CLI.params for flag in option.opts)
    for benchmark in ROOT.glob("benchmarks/**/*.py"):
        ours.update(re.findall(r'add_argument\(\s*"(--[\w-]+)', benchmark.read_text()))

    named = [(span, flag[0]) for span in SPANS if (flag := re.match(r"--[\w-]+", span.text))]

    assert [f"{span} {flag}" for span, flag in named if flag not in ours] == []
