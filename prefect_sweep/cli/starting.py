"""The commands that help to write a spec."""

import json
from importlib.resources import files
from pathlib import Path

from prefect_sweep.cli import terminal
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.schema import spec_schema
from prefect_sweep.core.wording import command
from prefect_sweep.filesystem import writing_to

_STARTER = files("prefect_sweep.cli.starter")


def init(spec: Path = Path("sweep.yaml"), /) -> None:
    """Write a commented spec that runs, with a prefect.yaml and a schema for your editor.

    Args:
        spec: The spec's file. The other two go beside it, unless they are there already.
    """
    spec = spec if spec.suffix else spec.with_suffix(".yaml")
    create(spec, _STARTER.joinpath("sweep.yaml").read_text(encoding="utf-8"))
    deployments = _STARTER.joinpath("prefect.yaml").read_text(encoding="utf-8")
    for name, text in (("prefect.yaml", deployments), ("sweep.schema.json", _schema())):
        if (path := spec.with_name(name)).exists():
            terminal.errors.print(f"kept {path}")
        else:
            create(path, text)
    terminal.errors.print(f"Run it with: {command('run', str(spec))}")


def schema() -> None:
    """Print the JSON Schema of a spec."""
    print(_schema(), end="")


def _schema() -> str:
    return json.dumps(spec_schema(), indent=1) + "\n"


def create(path: Path, text: str) -> None:
    with writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            raise UsageError(f"{path} exists already; name another file, or remove it") from None
    terminal.errors.print(f"wrote {path}")
