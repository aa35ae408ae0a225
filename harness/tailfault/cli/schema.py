"""`tailfault schema`."""


def schema() -> None:
    """Print a JSON Schema of scenarios, for editors."""
    from tailfault.scenario.json_schema import schema_text

    print(schema_text(), end="")
