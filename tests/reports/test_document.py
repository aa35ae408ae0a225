import io
from xml.etree import ElementTree

import pytest
from rich.console import Console

from tailfault.reports.document import (
    BlankLine,
    Bullets,
    Code,
    Heading,
    Paragraph,
    Section,
    Table,
    TwoLines,
    bold,
    in_markdown,
    in_terminal,
)
from tailfault.reports.junit import Case, Suite, junit_xml
from tailfault.reports.printing import print_document
from tailfault.reports.tables import markdown

NAME = "[red]a\x1b|"


def printed(document, width=80, wrap=True):
    output = io.StringIO()
    print_document(Console(file=output, width=width, force_terminal=False), document, wrap)
    return output.getvalue()


def test_one_document_reads_well_in_both_media():
    document = [
        Heading("slow", level=3, number=1),
        Paragraph(("Shorten ", bold("the queue"), "."), label="What to do:"),
        BlankLine(),
        Bullets(["one", "two"]),
        Code(["tc qdisc"]),
    ]
    assert printed(document) == "\n1. slow\nWhat to do: Shorten the queue.\n\n- one\n- two\n  tc qdisc\n"
    assert markdown(document) == (
        "### 1. slow\n\n**What to do:** Shorten the queue.\n\n- one\n- two\n\n```\ntc qdisc\n```\n"
    )


def test_a_section_with_nothing_for_a_medium_has_no_heading_there():
    document = [
        Section("Empty", [Bullets([]), Table(["a"], []), Code([])]),
        Section("Seen", [in_terminal(Paragraph("live"))]),
        Section("Saved", [in_markdown(Paragraph("kept"))]),
    ]
    assert printed(document) == "\nSeen\nlive\n"
    assert markdown(document) == "## Saved\n\nkept\n"


def test_only_a_narrow_terminal_shows_a_tables_narrow_form():
    narrow = Table(["Both"], [[TwoLines("up", "down")]])
    document = [Table(["First", "Second"], [["up", "down"]], narrow=narrow)]
    assert [line.strip() for line in printed(document).splitlines()[2:]] == ["up", "down"]
    assert printed(document, width=132).splitlines()[2].split() == ["up", "down"]
    assert markdown(document) == "| First | Second |\n| --- | ---: |\n| up | down |\n"


def test_a_sentence_stays_whole_when_wrapping_is_off():
    sentence = " ".join(["word"] * 40)
    assert printed([Paragraph(sentence), Bullets([sentence])], wrap=False) == f"{sentence}\n- {sentence}\n"


def test_a_long_name_does_not_cut_off_the_verdict_after_it():
    assert markdown([Heading(("x" * 5000, ": fail"))]).endswith("... (cut short): fail\n")


@pytest.mark.parametrize(
    "block",
    [
        Heading(NAME),
        Paragraph(bold(NAME)),
        Paragraph("", label=NAME),
        Bullets([NAME]),
        Table([NAME], [[""]]),
        Table([""], [[TwoLines("", NAME)]]),
        Section(NAME, [Paragraph("")]),
    ],
)
def test_a_name_stays_text_wherever_it_stands(block):
    assert r"[red]a\x1b|" in printed([block])
    assert r"\[red\]a\\x1b\|" in markdown([block])


def test_an_undecided_case_is_an_error_and_every_kind_is_counted():
    verdicts = ("pass", "fail", "inconclusive", "skipped")
    cases = [Case(NAME, NAME, verdict, NAME, [NAME]) for verdict in verdicts]
    root = ElementTree.fromstring(junit_xml(Suite(NAME, NAME, cases, [NAME], properties=[(NAME, NAME)])))
    assert [case[0].tag for case in root.iter("testcase")] == ["system-out", "failure", "error", "skipped"]
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
