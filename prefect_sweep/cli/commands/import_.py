"""The `import` command."""

from pathlib import Path
from typing import Any

import yaml

from prefect_sweep.api.lookup import backend_block
from prefect_sweep.cli import terminal
from prefect_sweep.cli.new_files import create
from prefect_sweep.contrib.pylhc import config as submitter_config
from prefect_sweep.contrib.pylhc.importer import Import
from prefect_sweep.core.errors import SpecError, UsageError
from prefect_sweep.core.wording import command
from prefect_sweep.planning.read_spec import read_spec


def import_config(
    config: Path, /, *, output: Path | None = None, section: str | None = None
) -> None:
    """Write a spec for a config of pylhc-submitter's job_submitter.

    Args:
        config: The .ini file. Nothing in it is run.
        output: The spec's file. The default has the config's name, in the current directory.
        section: The section to read, if it has several.
    """
    options, unknown = submitter_config.read(config, section)
    output = output or Path(config.with_suffix(".yaml").name)
    imported = Import(options, config, output)
    spec = imported.spec()
    try:
        read_spec(spec, backend_block, None, ())
    except SpecError as error:
        raise UsageError(f"{config} gives no valid {error}") from None
    notes = [*imported.notes, *(f"{name}: is left out, since it is unknown." for name in unknown)]
    remarks = "".join(f"# {' '.join(note.split())}\n" for note in notes)
    text = yaml.dump(
        spec,
        Dumper=_AsTyped,
        sort_keys=False,
        default_flow_style=None,
        width=100,
        allow_unicode=True,
    )
    create(output, remarks + text)
    for note in notes:
        terminal.errors.print(f"note: {note}", style="yellow")
    flags = ["--dry-run"] if options.dryrun else []
    terminal.errors.print(f"Run it with: {command('run', str(output), *flags)}")


class _AsTyped(yaml.SafeDumper):
    """Writes numbers without quotes, even as strings: a spec keeps every value as it is spelled."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        return self.DEFAULT_SCALAR_TAG if tag.endswith((":int", ":float")) else tag


_AsTyped.add_representer(int, lambda dumper, number: dumper.represent_str(str(number)))
