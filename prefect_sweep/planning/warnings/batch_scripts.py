"""Warns of a batch script that was brought into a spec as it was.

We write the submit file ourselves. So a script's `#SBATCH` lines are comments, and an `sbatch` in
it submits a second job that nobody follows.
"""

import re
from collections.abc import Iterator

from prefect_sweep.core.placeholders.holes import HOLE, Quoting, WordRole
from prefect_sweep.core.placeholders.shell_syntax import parse
from prefect_sweep.core.spec.document import Document
from prefect_sweep.core.values import excerpt
from prefect_sweep.core.wording import command
from prefect_sweep.planning.warnings.job_texts import JobTexts

# YAML's `>` joins the lines of a script, so a directive need not start a line.
_DIRECTIVE = re.compile(r"(?:^|\s)#SBATCH[ \t]+-")
_SUBMITTER = re.compile(
    r"(?<![\w.$-])(sbatch|condor_submit(?:_dag)?)(?![\w./=-])(?! +-+(?:version|help|test-only)\b)"
)
# These run one of their arguments as a command.
_RUNS_ARGUMENT = re.compile(r"\b(exec|env|eval|nohup|ssh|timeout|xargs|parallel) [^;&|\n]*$")
_SUBMIT_FILE = re.compile(r"[\w./+-]+\.(?:sbatch|slurm|sh|sub|submit|job|jdl)\b")
_IS_SHELL = re.compile(r"#!.*\b(ba|da|k|z)?sh\b")
_SHELL_ENDINGS = (".sh", ".bash", ".sbatch", ".slurm", ".job")
_EXAMPLES = {"sbatch": "job.sbatch", "condor_submit": "job.sub", "condor_submit_dag": "job.sub"}


def batch_scripts(document: Document, texts: JobTexts) -> Iterator[str]:
    """Looks at the spec's shell text, and at the scripts that it names."""
    submitting = set()
    for location, text in texts.shell.items():
        if nested := _nested_submit(text):
            submitting.add(location)
            yield document.describe(location, nested)
        elif _DIRECTIVE.search(text):
            yield document.describe(location, f"its {_ignored('job.sbatch')}")
    for (location, file), text in texts.named_files.items():
        if location in submitting:
            continue  # there the file is given to sbatch, which does read its directives
        is_shell = _IS_SHELL.match(text) or file.endswith(_SHELL_ENDINGS)
        if is_shell and (nested := _nested_submit(text)):
            yield document.describe(location, f"{excerpt(file)} {nested}")
        elif _DIRECTIVE.search(text):
            yield document.describe(location, f"in {excerpt(file)}, the {_ignored(file)}")


def _ignored(file: str) -> str:
    return (
        "`#SBATCH` lines have no effect, so jobs do not get what they ask for. Move them to "
        f"`resources` and `backend`, or make a spec from the script: {command('import', file)}"
    )


def _nested_submit(script: str) -> str | None:
    """Describes the first call of a scheduler's submit command in a script, if it has one."""
    matches = list(_SUBMITTER.finditer(script))
    if not matches:
        return None
    # The parser tells what each hole is part of: a command's name, a comment or quoted text.
    holes = parse(_SUBMITTER.sub(HOLE, script)).holes
    for match, hole in zip(matches, holes, strict=False):
        before = script[max(0, match.start() - 200) : match.start()]
        is_argument = hole.word.role is WordRole.ARGUMENT and hole.quoting is Quoting.BARE
        if hole.word.is_command or (is_argument and _RUNS_ARGUMENT.search(before)):
            line = script[match.end() : match.end() + 200].partition("\n")[0]
            named = _SUBMIT_FILE.search(line)
            file = named[0] if named else _EXAMPLES[match[1]]
            return (
                f"calls `{match[1]}`, so the sweep times and checks that call, and not the job "
                "that it submits. Run the work itself in `command`, or make a spec from the "
                f"submit file: {command('import', file)}"
            )
    return None
