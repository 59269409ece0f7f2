"""The `schema` command."""

import json

from prefect_sweep.core.spec.schema import spec_schema


def schema() -> None:
    """Print the JSON Schema of a spec."""
    print(schema_text(), end="")


def schema_text() -> str:
    """The JSON Schema of a spec, as `schema` prints it and `init` writes it."""
    return json.dumps(spec_schema(), indent=1) + "\n"
