"""What must hold of anything that tailfault writes or prints, when its input holds awkward names and secrets.

Each kind of file is read as its readers would read it. A file of an unknown kind fails, so a new output is
covered from the day it is written.
"""

import csv
import io
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pyarrow.parquet as pq
from markdown_it import MarkdownIt
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from ruamel.yaml import YAML

SECRET = "hush4711"
"""Every secret begins with this."""
ESCAPES = "\x1b]0;title\x07\x1b[5m\x9b2J\u202e\x00\r"
"""None of them is one that Rich writes."""
BLINK = "\x1b[5m"

_OWN_ESCAPES = re.compile(r"\x1b\[(?!5m)[\d;?]*[mhlAK]|\r(?=\x1b\[2K)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e]")
_COMMAND = re.compile(
    r"(?:^ *|: |`)((?:tailfault (?:run|plan|report|recover|gate)|tc|ip|nft|ssh|sudo|sysctl|iperf3) [^`\n]*)",
    re.M,
)
_INTERPRETED = {"tooltips", "axis_label", "major_label_overrides", "title"}


def awkward(role):
    """A name that a spreadsheet, a browser, a shell, Rich, TeX or Markdown would each act on."""
    return f'=1+1 <script>{role} $(id) [bold] $$x$$ *"a"*|&amp;'


def faults_in_terminal(output):
    plain = _OWN_ESCAPES.sub("", output)
    return [*_leaks(plain), *_controls(plain), *_live_commands(plain)]


def faults_in_folder(folder):
    """By file, for those that have any."""
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    assert files
    found = {str(path.relative_to(folder)): list(_faults_in_file(path)) for path in files}
    return {name: faults for name, faults in found.items() if faults}


def _faults_in_file(path):
    if path.suffix == ".parquet":
        yield from _leaks(str(pq.read_table(path).to_pydict()))
        return
    yield from _leaks(path.read_bytes().decode(errors="replace"))
    if path.suffix in _READERS:
        yield from _READERS[path.suffix](path.read_bytes().decode())
    elif path.suffix != ".pcap":
        yield "is of a kind that nothing here reads; add a reader for it"


def _leaks(text):
    return [f"shows a secret: {found}" for found in dict.fromkeys(re.findall(rf".{{0,40}}{SECRET}\w*", text))]


def _controls(text):
    return [f"holds {found!r}" for found in dict.fromkeys(_CONTROL.findall(text))]


def _live_commands(text):
    for command in dict.fromkeys(_COMMAND.findall(text)):
        if "$(id)" in re.sub(r"""'[^']*'|"'"| #.*""", "", command):
            yield f"would run $(id) if pasted: {command}"


class _Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.scripts, self.words, self._tag = [], [], None
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self._tag = tag

    def handle_endtag(self, tag):
        self._tag = None

    def handle_data(self, data):
        (self.scripts if self._tag == "script" else self.words).append(data)


def _html(text):
    page = _Page(text)
    if "<script" in text.partition("</footer>")[0]:
        yield "has a script of the user's"
        return
    words = "\n".join(page.words)
    yield from (*_controls(words), *_live_commands(words))
    if words.count("|&") != words.count("|&amp;"):
        yield "reads a name's entity"
    yield from _plots(json.loads(page.scripts[0]))


def _plots(value, keys=()):
    """Bokeh reads a tooltip's template as HTML, and a bare label as TeX."""
    if isinstance(value, dict):
        for key, item in value.items() if value.get("name") != "PlainText" else ():
            yield from _plots(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _plots(item, keys)
    elif _INTERPRETED & set(keys[-2:]) and re.search(r"<script|\$\$", str(value)):
        yield f"lets a plot interpret {value}"


def _markdown(text):
    yield from _controls(text)
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    for token in (each for block in blocks for each in (block, *(block.children or ()))):
        if token.type in ("html_block", "html_inline", "link_open", "image", "em_open"):
            yield f"has markup of the user's: {token.type} {token.content}"
        elif token.type == "fence":
            yield from _live_commands(token.content)
        elif token.type == "inline" and "$$" in token.content:
            yield f"has mathematics: {token.content}"
        elif token.type == "text" and token.content.count('*"a"*') != token.content.count('*"a"*|&amp;'):
            yield f"cuts a name: {token.content}"


def _csv(text):
    yield from _controls(text)
    rows = list(csv.reader(io.StringIO(text)))
    if len({len(row) for row in rows}) > 1:
        yield "has ragged rows"
    yield from (
        f"has a formula: {cell}" for row in rows for cell in row if re.match(r"\s*([=@]|[-+]\D)", cell)
    )


def _xml(text):
    if ElementTree.fromstring(text.encode()).find(".//script") is not None:
        yield "has an element of the user's"
    yield from _controls(text)


def _json(text):
    json.loads(text)
    return _controls(text)


def _yaml(text):
    YAML(typ="safe").load(text)
    return _controls(text)


def _hlog(text):
    for line in text.splitlines():
        if not re.fullmatch(r'#[ -~]*|"Start.*|Tag=[\w%.~-]+(,[\d.]+){3},[\w+/=]+', line):
            yield f"has a line that its readers would misread: {line}"


def _openmetrics(text):
    list(text_string_to_metric_families(text))
    return _controls(text)


_READERS = {
    ".html": _html,
    ".md": _markdown,
    ".csv": _csv,
    ".xml": _xml,
    ".json": _json,
    ".yaml": _yaml,
    ".hlog": _hlog,
    ".openmetrics": _openmetrics,
}
