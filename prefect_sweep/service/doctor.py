"""Tries everything that a sweep depends on, up to one tiny job, and says how to mend what fails."""

import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from loguru import logger

from prefect_sweep.backends.connect import connect
from prefect_sweep.backends.environment import Environment, SecretSource, restore, secrets_of
from prefect_sweep.backends.transport.routes import transport_to
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.jobs.retry import RetryPolicy
from prefect_sweep.core.points.space import Space, axes_of
from prefect_sweep.core.results import JobResult
from prefect_sweep.core.spec.backend import ssh_of
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.units import format_duration
from prefect_sweep.driver.watch import Watch
from prefect_sweep.node.shell_needs import missing_features
from prefect_sweep.node.untrusted import open_from_node
from prefect_sweep.planning.plan import Plan
from prefect_sweep.service import cancel, delete
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import Store, fitness, open_store, views
from prefect_sweep.store.runs import Run

_LOGIN_NODE_PROGRAMS = ("tar", "find", "xargs")
_OUTPUT = "doctor.txt"  # of the test job
_ADVICE = {
    Cause.REJECTED: "Change `resources` or the backend's options to something that the site allows",
    Cause.LOST: "Set `backend.workdir` to a directory that the nodes can write to",
    Cause.BUILD: "Mend `setup` or `container`; the log above is from the node",
    Cause.MISSING_OUTPUT: "Make `destination` writable from the nodes",
}


@dataclass(frozen=True)
class Check:
    """The outcome of one check, which is one entry of the doctor's report."""

    topic: str
    verdict: Literal["ok", "note", "failed"]
    text: str
    advice: str | None = None  # our own errors carry theirs in the text


def check_store(opening: Callable[[], Store]) -> Check:
    """Opens the store with `opening`, and tries to write to it."""
    try:
        store = opening()
        fitness.check(store)
    except SweepError as error:
        return Check("store", "failed", str(error))
    if fitness.locks_on_one_machine(store):
        text = f"{store.label} is on AFS, whose locks hold on one machine only"
        advice = "Use it from one machine, or set PREFECT_SWEEP_STORE_URL to a PostgreSQL database"
        return Check("store", "note", text, advice)
    return Check("store", "ok", store.label)


def check_backend(plan: Plan, secrets: SecretSource, patience: float) -> Iterator[Check]:
    """Checks the credentials, commands, scheduler and work directory, and then runs a test job.

    It stops at the first failure, since each check rests on those before it. `patience` is how many
    seconds the test job may take.
    """
    ssh = ssh_of(plan.backend)
    # What is being checked, and the advice to give if that raises.
    topic, advice = "credentials", None
    try:
        secrets_of(plan.stored, secrets)
        backend = connect(plan.backend, plan.environment, secrets)
        topic = "commands"
        programs = ("bash", *backend.programs, *(_LOGIN_NODE_PROGRAMS if ssh else ()))
        script = 'for name; do command -v "$name" >/dev/null || echo "$name"; done'
        if missing := _bash(plan, script, *programs).split():
            advice = "Load the scheduler's module, run this on a login node, or set `backend.ssh`"
            raise SweepError(f"not on PATH: {', '.join(missing)}")
        yield Check(topic, "ok", ", ".join(programs))
        topic, advice = "scheduler", "Try its own commands by hand; if they fail too, ask the site"
        yield Check(topic, "ok", f"{plan.backend.type} at {backend.site().cluster}")
        workdir = str(plan.remote_workdir or plan.workdir)
        for fact in (*backend.facts(), *backend.workdir_facts(Path(workdir))):
            yield Check(fact.topic, "note" if fact.advice else "ok", fact.text, fact.advice)
        topic, advice = "work directory", "Make it writable, or set `backend.workdir` to another"
        _bash(
            plan,
            'mkdir -p "$1" && file=$(mktemp "$1/XXXXXX") && echo >"$file" && rm "$file"',
            workdir,
        )
        yield Check(topic, "ok", workdir + (f" on {ssh.host}" if ssh else ""))
        topic, advice = "test job", None
        yield from _try_job(plan, secrets, patience)
    except SweepError as error:
        yield Check(topic, "failed", str(error), advice)


def _bash(plan: Plan, script: str, *arguments: str) -> str:
    """Runs a script where the plan's jobs are submitted, and returns its standard output."""
    command = ["bash", "-c", script, "bash", *arguments]
    reply = transport_to(ssh_of(plan.backend)).run(command, Environment(restore(plan.environment)))
    if reply.status != 0:
        raise SweepError(reply.complaint)
    return reply.stdout


def _tiny(plan: Plan) -> Plan:
    """A plan for the spec's first point, with its request, setup and container but not its work."""
    kept = {"setup", "env", "pass_env", "resources", "container", "destination", "backend"}
    first = next(plan.points())
    spec = Sweep.model_validate(
        {key: value for key, value in plan.spec.model_dump(mode="json").items() if key in kept}
        | {
            "parameters": {name: [value] for name, value in first.parameters.items()},
            "command": f'echo "bash $BASH_VERSION" > {_OUTPUT}',
            "outputs": [_OUTPUT],
            "retries": RetryPolicy(max=0),
        }
    )
    plan = replace(
        plan, spec=spec, space=Space(spec, axes_of(spec, {}), 1), own_inputs=lambda _: []
    )
    return replace(plan, name="prefect-sweep-doctor", warnings=[], arguments=[])


def _try_job(plan: Plan, secrets: SecretSource, patience: float) -> list[Check]:
    """Runs the test job, which also tells of the node's shell, and removes it again.

    It has a store of its own, so that it leaves nothing behind and waits for no other sweep.
    """
    with tempfile.TemporaryDirectory() as scratch:
        store = open_store(f"sqlite:///{Path(scratch, 'store.db')}")
        logger.disable("prefect_sweep.service.enqueue")
        run = enqueue_sweep(store, _tiny(plan), secrets)
        try:
            with Watch(store, run, secrets) as watch:
                if wait([watch.finished], patience).done:
                    watch.finished.result()
            return [_verdict(store, run, patience), *_check_shell(store, run, plan)]
        finally:
            cancel.cancel_run(store, run, None, secrets)
            delete.delete_runs(store, [run])


def _verdict(store: Store, run: Run, patience: float) -> Check:
    """The check that says how the test job stands."""
    with store.read() as connection:
        [job] = views.list_jobs(connection, run.id)
        attempts = views.attempts_of(connection, run.id, job.id)
    if job.state is State.SUCCEEDED:
        return Check("test job", "ok", f"ran on {attempts[-1].host}, and its files came back")
    if job.cause is None:
        text = f"it is {_state(job)} after {format_duration(patience)}"
        return Check("test job", "failed", text, "If the queue is just long, raise --timeout")
    log = [f"| {line}" for line in (attempts[-1].log_tail or "").splitlines()]
    advice = _ADVICE.get(job.cause, "Run this again; if it fails the same way, tell the site")
    return Check("test job", "failed", "\n".join([f"{job.cause}: {job.message}", *log]), advice)


def _check_shell(store: Store, run: Run, plan: Plan) -> Iterator[Check]:
    """Compares the bash that the test job ran in, if it did run, with the spec's first point."""
    with store.read() as connection:
        [job] = views.list_jobs(connection, run.id)
    if job.state is not State.SUCCEEDED or not job.directory:
        return
    try:
        with open_from_node(Path(job.directory, _OUTPUT), Path(job.directory)) as file:
            found = re.match(rb"bash ([0-9]+)\.([0-9]+)", file.read(100))
    except OSError:  # `setup` may have left the job's directory
        return
    if not found:
        return
    shell = found[0].decode()
    missing = missing_features(next(plan.points()).recipe, (int(found[1]), int(found[2])))
    if missing:
        text = f"jobs run in {shell}, but the spec uses {', '.join(missing)}"
        advice = "Do without that, put a newer bash first on the jobs' PATH, or set `container`"
        yield Check("shell", "note", text, advice)
    else:
        yield Check("shell", "ok", shell)


def _state(job: JobResult) -> str:
    return f"{job.state} ({job.message})" if job.message else job.state
