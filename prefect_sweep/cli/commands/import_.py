"""The `import` command."""

from pathlib import Path

from prefect_sweep.api.lookup import backend_block
from prefect_sweep.cli import terminal
from prefect_sweep.cli.new_files import create
from prefect_sweep.contrib.condor_submit import importer as condor_submit
from prefect_sweep.contrib.importing.draft import Draft
from prefect_sweep.contrib.importing.source import Kind, kind_of, read_text
from prefect_sweep.contrib.pylhc import config as submitter_config
from prefect_sweep.contrib.pylhc.importer import Import
from prefect_sweep.contrib.sbatch import importer as sbatch
from prefect_sweep.core.errors import SpecError, UsageError
from prefect_sweep.core.wording import command
from prefect_sweep.planning.read_spec import read_spec


def import_config(file: Path, /, *, output: Path | None = None, section: str | None = None) -> None:
    """Write a spec for an sbatch script, an HTCondor submit file or a job_submitter config.

    Args:
        file: The file to import. Nothing in it is run.
        output: The spec's file. The default has the file's name, in the current directory.
        section: The section of a job_submitter config to read, if it has several.
    """
    text = read_text(file)
    kind = Kind.JOB_SUBMITTER if section else kind_of(file, text)
    output = output or Path(file.with_suffix(".yaml").name)
    flags = []
    if kind is Kind.JOB_SUBMITTER:
        options, unknown = submitter_config.read(file, section)
        imported = Import(options, file, output)
        draft = Draft(imported.spec(), imported.notes)
        for name in unknown:
            draft.note(name, "is left out, since it is unknown.")
        if options.dryrun:
            flags.append("--dry-run")
    else:
        draft_of = sbatch.draft_of if kind is Kind.SBATCH else condor_submit.draft_of
        draft = draft_of(file, text, output.parent.resolve() / output.name)
        draft.note(
            "files",
            "each job runs in a directory of its own, where it finds only the `inputs` and leaves "
            "what it writes. Check that no input is missing.",
        )
    try:
        read_spec(draft.spec, backend_block, None, ())
    except SpecError as error:
        raise UsageError(f"{file} gives no valid {error}") from None
    create(output, draft.text())
    for note in draft.notes:
        terminal.errors.print(f"note: {note}", style="yellow")
    terminal.errors.print(f"Run it with: {command('run', str(output), *flags)}")
