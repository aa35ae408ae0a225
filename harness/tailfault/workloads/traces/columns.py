"""Which of a trace's columns holds what: as the scenario says, or by the names that traces commonly use."""

from tailfault.inputs.columns import ANY_UNIT, Layout, Naming, Role, plain_name
from tailfault.settings import Settings

_TIME = r"timestamp|time|ts|datetime|(?:arrival|start)(?:time)?|(?:arrived|created|started|sent)at|created"
_SIZE = "(?:tokens|length|len)"
_USUAL: dict[Role, str] = {
    "time": rf"(?:{_TIME})(?:utc|{ANY_UNIT})?",
    "prompt_tokens": rf"(?:input|prompt){_SIZE}|(?:context|request|numprefill)tokens",
    "output_tokens": rf"output{_SIZE}|(?:generated|response|completion|numdecode)tokens",
    "session": r"(?:session|conversation)id|session",
    "prefix_blocks": r"hashids",
}
_PUBLISHED: dict[tuple[str, str, str], str] = {
    ("timestamp", "contexttokens", "generatedtokens"): "Azure",
    ("timestamp", "requesttokens", "responsetokens"): "BurstGPT",
    ("timestamp", "inputlength", "outputlength"): "Mooncake",
}


class Columns(Settings):
    """The `trace_columns` key."""

    time: str | None = None
    """The name of the column with each request's time."""
    prompt_tokens: str | None = None
    """The name of the column with the prompt's size in tokens."""
    output_tokens: str | None = None
    """The name of the column with the answer's size in tokens."""
    session: str | None = None
    """The name of the column that says which conversation a row belongs to."""
    prefix_blocks: str | None = None
    """The name of the column with the ids of the prompt's prefix blocks."""

    def naming(self) -> Naming:
        return _TraceNaming(
            roles={role: (pattern,) for role, pattern in _USUAL.items()},
            needed={"time": "time"},
            advice="a trace is CSV with a header, or JSON Lines, with a column such as timestamp, "
            "or one named by `trace_columns: {time: NAME}`",
            chosen=self.model_dump(exclude_none=True),
        )


class _TraceNaming(Naming):
    def _ambiguous(self, role: Role, rivals: list[str]) -> str:
        name, *others = rivals
        if name in others:
            return f"there are two {name} columns; remove one"
        return (
            f"both {name} and {others[0]} could be the {role} column; "
            f"choose with `trace_columns: {{{role}: {name}}}`"
        )


def publisher(layout: Layout) -> str | None:
    """Whose public traces have these columns."""
    time, prompt, output = layout["time"], layout.get("prompt_tokens", ""), layout.get("output_tokens", "")
    return _PUBLISHED.get((plain_name(time), plain_name(prompt), plain_name(output)))
