"""Runs bash in a copy of a job's directory, with the job's environment.

`job_copy.py` makes the copy. The shell starts by reading `job_shell.sh.j2`, which applies `env` and
`setup`. Secrets reach it through its environment, and are never written to a file.
"""

import csv
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from prefect_sweep.backends.environment import SecretSource, restore
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.results import JobResult
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.core.wording import count
from prefect_sweep.node import layout, ownership, script_files, templates
from prefect_sweep.node.shell_needs import shell_needs
from prefect_sweep.service.job_copy import JobCopy, copy_job, set_aside_own_files
from prefect_sweep.store import Store, views
from prefect_sweep.store.runs import Run

_STARTUP, _READY, _TEMPORARY = "shell.sh", "ready", "tmp"  # beside the copy's `work`


@dataclass(frozen=True)
class JobShell:
    """One attempt of a job, as far as it is needed to open a shell like its own."""

    run: Run
    job: JobResult
    recipe: Recipe
    attempt: views.Attempt | None  # None if the job has not started

    @staticmethod
    def find(store: Store, run: Run, number: int, attempt: int | None) -> "JobShell":
        """Reads a job, and its latest attempt unless another is named."""
        with store.read() as connection:
            [job] = views.list_jobs(connection, run.id, numbers=[number])
            history = views.attempts_of(connection, run.id, number)
            recipe = Recipe.decode(views.recipe_of(connection, run.id, number), job.repeat)
        if attempt is not None and not 0 < attempt <= len(history):
            raise UsageError(f"job {number} has had {count(len(history), 'attempt')}")
        chosen = history[(attempt or len(history)) - 1] if history else None
        if chosen and ownership.was_pruned(chosen.directory):
            raise SweepError(
                f"the files and inputs of job {number} were pruned, so there is nothing to copy. "
                "Run its spec with --fresh to make them again."
            )
        return JobShell(run, job, recipe, chosen)

    @property
    def root(self) -> str:
        return self.attempt.root if self.attempt else self.run.directory

    @cached_property
    def container_program(self) -> str | None:
        """Apptainer or Singularity, if the job has a container that can be started here."""
        if not self.recipe.container or self.run.backend.nodes_are_elsewhere:
            return None
        return shutil.which("apptainer") or shutil.which("singularity")

    @property
    def can_set_up(self) -> bool:
        """Whether `setup` and `build` would find here the machine that they were written for."""
        if self.recipe.container:
            return self.container_program is not None
        return not self.run.backend.nodes_are_elsewhere

    def copy_to(self, directory: Path) -> JobCopy:
        if not os.path.isdir(self.root):
            raise SweepError(
                f"the directory of {self.run.name}, {self.root}, does not exist on this machine. "
                "Open the shell where the sweep was started, or run its spec with --fresh."
            )
        attempt = self.attempt.directory if self.attempt else None
        try:
            copy = copy_job(self.root, attempt, self.recipe, directory)
            (directory / _TEMPORARY).mkdir()
            if self.recipe.setup:
                (directory / "setup.sh").write_bytes(
                    os.fsencode("\n".join(self.recipe.setup) + "\n")
                )
            if self.recipe.setup and self.can_set_up:
                set_aside_own_files(copy, self.root, self.recipe)
            if "_sweep_call" in self.recipe.command:
                (directory / layout.CALL).write_text(script_files.source(layout.CALL), "utf-8")
        except OSError as error:
            raise SweepError(
                f"cannot copy the files of job {self.job.id}: {error}. "
                "To make the copy in another place, add --directory PATH."
            ) from None
        return copy

    def secrets(self, source: SecretSource) -> tuple[dict[str, str], dict[str, str]]:
        """The value of each secret that can be had now, and for each other one the reason."""
        found, lacking = {}, {}
        for name, secret in self.run.plan.env.items():
            try:
                if isinstance(secret, Secret):
                    found[name] = source(secret)
            except SweepError as error:
                lacking[name] = str(error)
        return found, lacking

    def stand_ins(self, copy: JobCopy) -> dict[str, str]:
        """Values for the scheduler's variables that the job's text uses, and that are unset here.

        Without one, the usual `rm -rf /scratch/$SLURM_JOB_ID` would remove all of /scratch. The
        others stay unset, since `srun` and `mpirun` take a job's id for a sign of an allocation.
        """
        recipe = self.recipe
        stages = [*recipe.setup, recipe.build, recipe.command, recipe.validate]
        used = set(re.findall(r"\$\{?(\w+)", "\n".join(filter(None, stages))))
        unset = used - {*os.environ, *recipe.env}
        values = self.run.backend.stand_ins(copy.directory / _TEMPORARY)
        return {name: value for name, value in values.items() if name in unset}

    def open(self, copy: JobCopy, secrets: dict[str, str], with_setup: bool) -> tuple[int, bool]:
        """Runs the shell to its end. Returns its status, and whether it got past `setup`."""
        environment = restore(self.run.environment) | secrets
        inherited = {name: environment.pop(name) for name in ["BASH_ENV"] if name in environment}
        startup = self._startup(copy, inherited, with_setup)
        (copy.directory / _STARTUP).write_bytes(os.fsencode(startup))
        if sys.stdin.isatty():
            bash = ["bash", "--rcfile", f"../{_STARTUP}", "-i"]
        else:  # with a socket for its input, bash would read ~/.bashrc in place of BASH_ENV
            bash = ["env", f"BASH_ENV=../{_STARTUP}", "bash", "--norc", "-s"]
        command = [*self._in_container(copy), *bash]
        try:
            shell = subprocess.Popen(command, cwd=copy.work, env=environment)
        except (OSError, ValueError) as error:
            raise SweepError(f"cannot start {command[0]}: {error}") from None
        with _signals_for(shell):
            status = shell.wait()
        return 128 - status if status < 0 else status, (copy.directory / _READY).exists()

    def _startup(self, copy: JobCopy, inherited: dict[str, str], with_setup: bool) -> str:
        recipe, job, attempt = self.recipe, self.job, self.attempt
        variables = {
            **inherited,
            **self.stand_ins(copy),
            **(self.run.backend.job_variables(attempt.request, copy.work) if attempt else {}),
            "SWEEP_JOB_ID": job.id,
            "SWEEP_REPEAT": job.repeat,
            "SWEEP_ATTEMPT": attempt.number if attempt else 1,
            "SWEEP_CHECKPOINT_DIR": copy.directory / layout.CHECKPOINT,
            **recipe.env,
        }
        inputs = layout.inputs_directory(copy.directory, "")
        # As `add_call` in node/scripts/script.sh gives them. Nobody reads the notes.
        call = [copy.directory / layout.CALL, copy.directory, os.devnull, "-", inputs, job.repeat]
        parts = script_files.stage_parts()
        return templates.template("service/job_shell.sh.j2").render(
            recipe=recipe,
            copy=copy,
            job=job.id,
            variables=variables,
            login_functions=[parts[name] for name in shell_needs(recipe).login_functions],
            call_arguments=[*map(str, call), json.dumps(recipe.manifest)],
            setup=recipe.setup if with_setup else [],
            builds=with_setup and recipe.build and not copy.is_whole,
            ready=copy.directory / _READY,
        )

    def _in_container(self, copy: JobCopy) -> list[str]:
        """The words that start a command in the job's container, which is shown the copy."""
        if not self.container_program or not self.recipe.container:
            return []
        words = [self.container_program, "exec", "--pwd", str(copy.work)]
        linked = [
            self.recipe.links[name] for name in copy.outside_links if name in self.recipe.links
        ]
        for path in [str(copy.directory), *linked]:
            mount = io.StringIO()  # Apptainer reads this option as CSV
            fields = ["type=bind", f"source={path}", f"destination={path}"]
            csv.writer(mount, lineterminator="").writerow(fields)
            words += ["--mount", mount.getvalue()]
        if self.attempt and self.attempt.request.gpus:
            words.append("--nv")
        return [*words, self.recipe.container]


@contextmanager
def _signals_for(shell: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Leaves Ctrl-C to the shell, and ends the shell before us, so that its copy is removed."""

    def hang_up(*_: object) -> None:
        shell.send_signal(signal.SIGHUP)  # an interactive bash ignores TERM

    before = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGQUIT: signal.signal(signal.SIGQUIT, signal.SIG_IGN),
        signal.SIGHUP: signal.signal(signal.SIGHUP, hang_up),
        signal.SIGTERM: signal.signal(signal.SIGTERM, hang_up),
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
