"""Finds the run id that a job prints near the start of its log."""

import re

from prefect_sweep.backends.ray.api import RayJob
from prefect_sweep.backends.ray.values import FINAL
from prefect_sweep.contrib.ledger.config import IdRules
from prefect_sweep.contrib.ledger.ids import Unrecordable, matching
from prefect_sweep.contrib.ledger.patterns import first_capture
from prefect_sweep.core.wording import printable

_SETTING_UP = re.compile(r"(?m)^.*job_manager\.py:\d+ -- Runtime env is setting up\.\n?")


def find_run_id(job: RayJob, log: str, rules: IdRules) -> str | None:
    """The run id in the start of a job's log, or None if the job may yet print it.

    Raises Unrecordable once it is clear that none will come.
    """
    # Ray starts the log with the command, in which the words before the run id may well stand.
    log = log.replace(f"Running entrypoint for job {job.id}: {job.entrypoint}\n", "", 1)
    lines = _SETTING_UP.sub("", log, 1).split("\n", rules.log_lines)
    may_come = job.status not in FINAL and len(lines) <= rules.log_lines
    searched = [printable(line) for line in lines[: rules.log_lines]]
    with matching("run_id_pattern"):
        found = first_capture(rules.run_id_pattern, searched)
    if found:
        may_go_on = may_come and found.line == len(lines) and not re.search(r"\s", found.rest)
        return None if may_go_on else found.captured
    if may_come:
        return None
    if not "".join(lines).strip():
        raise Unrecordable(f"its log is empty, so it has no run id; its status is {job.status}")
    raise Unrecordable(
        f"no run id in the first {rules.log_lines} lines of its log; "
        "if it prints one, set `run_id_pattern` or `log_lines`"
    )
