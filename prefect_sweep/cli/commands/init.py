"""The `init` command."""

from importlib.resources import files
from pathlib import Path

from prefect_sweep.cli import terminal
from prefect_sweep.cli.commands.schema import schema_text
from prefect_sweep.cli.new_files import create
from prefect_sweep.core.wording import command

_STARTER = files("prefect_sweep.cli.starter")


def init(spec: Path = Path("sweep.yaml"), /) -> None:
    """Write a commented spec that runs, with a prefect.yaml and a schema for your editor.

    Args:
        spec: The spec's file. The other two go beside it, unless they are there already.
    """
    spec = spec if spec.suffix else spec.with_suffix(".yaml")
    create(spec, _STARTER.joinpath("sweep.yaml").read_text(encoding="utf-8"))
    deployments = _STARTER.joinpath("prefect.yaml").read_text(encoding="utf-8")
    for name, text in (("prefect.yaml", deployments), ("sweep.schema.json", schema_text())):
        if (path := spec.with_name(name)).exists():
            terminal.errors.print(f"kept {path}")
        else:
            create(path, text)
    terminal.errors.print(f"Run it with: {command('run', str(spec))}")
