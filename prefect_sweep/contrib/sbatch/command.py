"""Turns the body of an sbatch script into a spec's `command`.

The body goes into the spec, and the script is not among the inputs. So the spec is the one file to
edit, and no `#SBATCH` line is left that seems to count but does not.
"""

import re
import shlex

from prefect_sweep.contrib.importing.draft import literal

_BASH = re.compile(r"(?:\S*/env\s+)?(?:\S*/)?bash(?:\s+(-[euxv]+))?")
_SHELL = re.compile(r"(?:^|[/\s])(?:ba|da|k|z|c|tc)?sh(?:\s|$)")
# A command runs in a subshell and has no file, so these would mean something else there.
_NEEDS_FILE = re.compile(r"\$\$|\$\{?0|BASH_SOURCE")
_FILE = "slurm_script"  # as Slurm calls its own copy


def is_shell(interpreter: str) -> bool:
    return bool(_SHELL.search(interpreter))


def command(interpreter: str, body: str, directory: str | None, stdin: str | None) -> str:
    """The shell text that runs a script's body, as a template.

    Plain bash stays as it is. Any other body is written to a file, for its interpreter to run.
    `directory` is where it starts and `stdin` what it reads, both as words of the shell.
    """
    lines = []
    if directory:
        lines.append(f"cd {directory} || exit")
    if stdin:
        lines.append(f"exec < {stdin} || exit")
    bash = _BASH.fullmatch(interpreter)
    if bash and not _NEEDS_FILE.search(body):
        if bash[1]:
            lines.append(f"set {bash[1]}")
        return literal("\n".join([*lines, body]))
    end = "END_OF_SCRIPT"
    while end in body:
        end += "_"
    # The kernel passes all that follows the interpreter's name as one argument.
    program = shlex.join(interpreter.split(maxsplit=1))
    file = f'"$OLDPWD"/{_FILE}' if directory else f"./{_FILE}"
    writing = f"cat > {_FILE} <<'{end}'\n#!{interpreter}\n{body}{end}"
    return literal("\n".join([writing, *lines, f"exec {program} {file}\n"]))
