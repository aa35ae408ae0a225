"""How every report meets a terminal. Strings reach Rich only as `Text`, so a name is never read as markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from tailfault.wording import printable

STYLES = {
    "pass": "green",
    "cleared": "green",
    "better": "green",
    "fail": "bold red",
    "worse": "bold red",
    "blamed": "bold red",
    "mismatch": "bold red",
    "coincided": "bold magenta",
    "inconclusive": "yellow",
    "invalid": "yellow",
}
"""By verdict."""


class Printer:
    def __init__(self, console: Console) -> None:
        self._console = console

    @property
    def width(self) -> int:
        return self._console.width

    def text(self, written: str, style: str = "") -> Text:
        """With whatever the terminal would act on, or could not show, spelled out."""
        encoding = self._console.encoding
        return Text(printable(written).encode(encoding, "backslashreplace").decode(encoding), style)

    def cells(self, *written: str) -> list[Text]:
        return [self.text(each) for each in written]

    def verdict(self, verdict: str, written: str | None = None) -> Text:
        return self.text(verdict if written is None else written, STYLES.get(verdict, ""))

    def show(self, *parts: RenderableType) -> None:
        self._console.print(*parts, sep="")

    def say(self, sentence: str, style: str = "") -> None:
        self.show(self.text(sentence, style))

    def say_unwrapped(self, sentence: str, style: str = "") -> None:
        """So that a CI log can be searched for it."""
        self._console.print(self.text(sentence, style), soft_wrap=True)

    def heading(self, title: str) -> None:
        self.show()
        self.say(title, "bold")

    def bullets(self, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            for position, line in enumerate(self.text(sentence).wrap(self._console, max(self.width - 2, 1))):
                line.rstrip()
                self.show(Text("  " if position else "- ") + line)


def blank_table(titles: Sequence[str], text_columns: int) -> Table:
    """Text comes first and folds when space is short; figures follow, aligned right and kept whole."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(titles):
        is_text = position < text_columns
        keeps_whole = not is_text or title.startswith("Verdict")
        table.add_column(title, justify="left" if is_text else "right", overflow="fold", no_wrap=keeps_whole)
    return table
