import csv
import html
import io
import re

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tailfault.reports.tables import csv_table, markdown_code, markdown_list, markdown_table, markdown_text
from tailfault.wording import printable
from tests.draws import draws

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TEXTS = st.text("\\`*_[]()<>|&~$@#:;!=+-.,'\"/ \t\r\na1\u00e9", max_size=12)
QUICK = settings(max_examples=draws(150), derandomize=True, deadline=None)


def inside(tag, markdown):
    found = re.findall(rf"<{tag}\b[^>]*>(.*?)</{tag}>", MARKDOWN.render(markdown), re.DOTALL)
    assert not any("<" in each for each in found)
    return [html.unescape(each) for each in found]


@QUICK
@given(TEXTS.filter(str.strip))
def test_any_text_reads_back_from_markdown_as_it_was(text):
    plain = printable(text).strip()
    assert inside("p", markdown_text(text)) == [plain]
    assert inside("li", markdown_list([text])) == [plain]
    assert inside("td", markdown_table(["a", "b"], [[text, "1"]])) == [plain, "1"]
    assert inside("code", markdown_code(text)) == [printable(text) + "\n"]


@QUICK
@given(TEXTS)
def test_no_text_becomes_a_formula_or_another_cell(text):
    _, (cell, number) = csv.reader(io.StringIO(csv_table(["a", "b"], [[text, -1.5]])))
    assert not cell.lstrip().startswith(("=", "+", "-", "@", "\t", "\r"))
    assert cell in (printable(text), f"'{printable(text)}") and number == "-1.5"


def test_no_data_is_an_empty_cell():
    assert csv_table("abcd", [[None, float("inf"), 0, True]]).splitlines()[1] == '"","",0,"true"'
