"""The `doctor` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from prefect_sweep.api.lookup import backend_block, secret_value
from prefect_sweep.backends.base import Unreachable
from prefect_sweep.cli import prefect_api
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.spec.backend import ssh_of
from prefect_sweep.core.units import parse_wait
from prefect_sweep.planning.load import load
from prefect_sweep.service.doctor import Check, check_backend, check_store

_TOPIC_WIDTH = 16


def doctor(
    spec: Path | None = None,
    /,
    *,
    backend: str | None = None,
    overrides: Annotated[list[str] | None, Parameter(name="--set")] = None,
    timeout: str = "5m",
    common: Common = DEFAULTS,
) -> int:
    """Check that sweeps can run, from the store to one tiny job on a node.

    Args:
        spec: A sweep whose backend, request and setup are tried. The default is a local one.
        backend: Replace the spec's backend: a type such as slurm, or a block's type/name.
        overrides: Change a key of the spec, as KEY=VALUE. Can be repeated.
        timeout: How long to wait for the job. The default is 5m.
    """
    common.start_logging()
    try:
        patience = parse_wait(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout: {error}") from None
    failed = False
    for check in _checks(spec, backend, overrides or [], patience, common):
        if check.verdict == "failed":
            failed = True
        lines = check.text.splitlines()
        if check.advice:
            lines.append(f"Fix: {check.advice}.")
        head = f"{check.verdict:8}{check.topic:{_TOPIC_WIDTH}}"
        print(head + f"\n{' ' * len(head)}".join(lines), flush=True)
    return 1 if failed else 0


def _checks(
    spec: Path | None, backend: str | None, overrides: list[str], patience: float, common: Common
) -> Iterator[Check]:
    """Makes the checks one by one, so that each can be printed as soon as it is done."""
    yield check_store(common.open)
    yield _check_prefect()
    try:
        plan = load(
            spec or {"command": "true"}, backend_block, backend, overrides, store=common.open
        )
    except Unreachable as error:
        yield Check("connection", "failed", str(error), "See that plain `ssh` gets there too")
        return
    next(plan.points())  # most mistakes in a spec show in its first point
    if ssh := ssh_of(plan.backend):
        yield Check("connection", "ok", f"SSH to {ssh.host}")
    yield from check_backend(plan, secret_value, patience)


def _check_prefect() -> Check:
    if not prefect_api.is_configured():
        return Check(
            "Prefect", "note", "no API is set, so sweeps run without its UI", prefect_api.HOW
        )
    if trouble := prefect_api.find_trouble():
        return Check("Prefect", "failed", f"its API {trouble.what}", trouble.advice)
    return Check("Prefect", "ok", "its API answers")
