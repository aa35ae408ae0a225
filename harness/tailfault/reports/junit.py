"""Writes a suite of cases as JUnit XML, for CI systems.

They show a skipped case as green, so whatever could not be decided is an error.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tailfault.wording import printable

_COUNTED_TAGS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class Case:
    classname: str
    name: str
    verdict: Literal["pass", "fail", "inconclusive", "skipped"]
    message: str = ""
    details: Sequence[str] = ()
    """Shown only if it failed or was inconclusive, as is `kind`."""
    kind: str = ""
    """A word for what went wrong, if there is a closer one than the verdict."""


@dataclass(frozen=True)
class Suite:
    title: str
    name: str
    cases: Sequence[Case]
    output: Sequence[str]
    duration_s: float | None = None
    properties: Sequence[tuple[str, str]] = ()


def junit_xml(suite: Suite) -> bytes:
    root = Element("testsuites", name=printable(suite.title))
    time = {} if suite.duration_s is None else {"time": f"{suite.duration_s:.3f}"}
    parent = _add(root, "testsuite", name=suite.name, **time)
    if suite.properties:
        properties = _add(parent, "properties")
        for name, value in suite.properties:
            _add(properties, "property", name=name, value=value)
    for case in suite.cases:
        _add_case(parent, case)
    _add(parent, "system-out").text = _lines(suite.output)
    for element in (root, parent):
        element.attrib |= {name: str(len(parent.findall(f".//{tag}"))) for name, tag in _COUNTED_TAGS.items()}
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _add_case(parent: Element, case: Case) -> None:
    element = _add(parent, "testcase", classname=case.classname, name=case.name)
    if case.verdict == "skipped":
        _add(element, "skipped", message=case.message)
    elif case.verdict != "pass":
        tag = "failure" if case.verdict == "fail" else "error"
        _add(element, tag, type=case.kind or case.verdict, message=case.message).text = _lines(case.details)
    elif case.message:
        _add(element, "system-out").text = printable(case.message)


def _add(parent: Element, tag: str, /, **attributes: str) -> Element:
    return SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))
