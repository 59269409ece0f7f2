"""Writes what the jobs of a submit file run: their command, variables and outputs."""

import glob
import os
import re
import shlex
from contextlib import suppress
from functools import partial

from prefect_sweep.contrib.condor_submit.jobs import Job
from prefect_sweep.contrib.condor_submit.macros import ENVIRONMENT_VARIABLE
from prefect_sweep.contrib.condor_submit.parameters import Parameters
from prefect_sweep.contrib.importing.draft import Draft, literal
from prefect_sweep.core.errors import UsageError

COMMANDS = {
    *("executable", "arguments", "shell", "environment", "input", "initialdir"),
    *("transfer_executable", "transfer_input_files", "transfer_output_files"),
    *("should_transfer_files", "preserve_relative_paths"),
}


def add_command(draft: Draft, parameters: Parameters) -> None:
    jobs = parameters.jobs
    in_shell = partial(_shell_text, draft)
    if all(job.value("shell") for job in jobs):
        text = parameters.template("shell", lambda job: job.value("shell"), in_shell)
        draft.put("command", f"/bin/sh -c {text}")
        return
    if unclear := next((job for job in jobs if not job.program), None):
        raise UsageError(f"{unclear.statement.place}: no `executable` is set above this line")
    words = [parameters.template("executable", lambda job: job.program, in_shell)]
    if any(job.executable and not os.access(job.executable.source, os.X_OK) for job in jobs):
        # HTCondor makes its copy executable.
        draft.add("setup", f"[ -x {words[0]} ] || chmod +x {words[0]}")
    shared = min(len(job.arguments) for job in jobs)
    if any(len(job.arguments) > shared for job in jobs):
        words.append(parameters.placeholder("arguments", [tuple(job.arguments) for job in jobs]))
    else:
        for index in range(shared):
            name = _argument_name(jobs[0].arguments, index)
            words.append(parameters.template(name, partial(_argument, index), in_shell) or "''")
    if _mentions_scratch(jobs[0]):
        # HTCondor starts a job there, but ours have their files in a directory below it.
        draft.add("setup", "export _CONDOR_SCRATCH_DIR=$PWD")
    if any(job.stdin for job in jobs):
        words += ["<", parameters.template("input", _stdin, in_shell)]
    draft.put("command", " ".join(words))


def _mentions_scratch(job: Job) -> bool:
    if job.executable and os.path.isfile(job.executable.source):
        with suppress(OSError), open(job.executable.source, "rb") as file:
            return b"_CONDOR_SCRATCH_DIR" in file.read(2**20)
    return False


def _argument(index: int, job: Job) -> str:
    return job.arguments[index]


def _argument_name(arguments: list[str], index: int) -> str:
    """A name for an argument: that of the option before it, or else one with its number."""
    option = re.fullmatch(r"--([A-Za-z][\w-]*)", arguments[index - 1]) if index else None
    return option[1] if option else f"argument{index + 1}"


def _stdin(job: Job) -> str:
    return job.stdin.name if job.stdin else os.devnull


def _shell_text(draft: Draft, text: str) -> str:
    """Quotes text for the shell. Each `$ENV(NAME)` becomes a variable that the job is passed."""
    quoted = []
    for index, part in enumerate(ENVIRONMENT_VARIABLE.split(text)):
        if index % 2:
            quoted.append(f'"${part}"')
            if part not in draft.spec.get("pass_env", []):
                draft.add("pass_env", part)
        elif part:
            quoted.append(literal(shlex.quote(part)))
    return "".join(quoted)


def add_environment(draft: Draft, parameters: Parameters) -> None:
    jobs = parameters.jobs
    for name in dict.fromkeys(name for job in jobs for name in job.environment):
        value = partial(_variable, name)
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            draft.note(f"environment: {name}", "is left out, since a shell cannot set this name.")
        elif any(ENVIRONMENT_VARIABLE.search(value(job)) for job in jobs):
            text = parameters.template(name, value, partial(_shell_text, draft))
            draft.add("setup", f"export {name}={text}")
        else:
            draft.put(f"env.{name}", parameters.template(name, value))
        if not all(name in job.environment for job in jobs):
            draft.note(f"environment: {name}", "is now empty in the jobs that did not have it.")


def _variable(name: str, job: Job) -> str:
    return job.environment.get(name, "")


def add_outputs(draft: Draft, parameters: Parameters) -> None:
    counts = {len(job.listed("transfer_output_files")) for job in parameters.jobs}
    if len(counts) > 1:
        text = "is left out, since it differs from job to job. All that a job writes comes back."
        draft.note("transfer_output_files", text)
        return
    for index in range(counts.pop()):
        draft.add("outputs", parameters.template("output", partial(_output, index)))


def _output(index: int, job: Job) -> str:
    return glob.escape(job.listed("transfer_output_files")[index].rstrip("/"))
