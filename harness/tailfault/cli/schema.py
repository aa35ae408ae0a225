"""`tailfault schema`."""


def schema() -> None:
    """Print a JSON Schema of scenarios, for editors."""
    print(schema_text(), end="")


def schema_text() -> str:
    import json

    from tailfault.scenario.json_schema import scenario_schema

    return json.dumps(scenario_schema(), indent=1) + "\n"
