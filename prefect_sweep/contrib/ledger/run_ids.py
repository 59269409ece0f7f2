"""Finds the run id that a job prints near the start of its log."""

import re

from prefect_sweep.backends.ray.api import RayJob
from prefect_sweep.backends.ray.values import FINAL
from prefect_sweep.contrib.ledger.config import IdRules
from prefect_sweep.contrib.ledger.ids import Unrecordable
from prefect_sweep.core.wording import printable

_SETTING_UP = re.compile(r"(?m)^.*job_manager\.py:\d+ -- Runtime env is setting up\.\n?")


def find_run_id(job: RayJob, log: str, reading: IdRules) -> str | None:
    """None means that the job may yet print it."""
    # Ray starts the log with the command, in which the words before the run id may well stand.
    log = log.replace(f"Running entrypoint for job {job.id}: {job.entrypoint}\n", "", 1)
    lines = _SETTING_UP.sub("", log, 1).split("\n", reading.log_lines)
    may_come = job.status not in FINAL and len(lines) <= reading.log_lines
    for number, line in enumerate(map(printable, lines[: reading.log_lines]), 1):
        if match := re.search(reading.run_id_pattern, line):
            if may_come and number == len(lines) and not re.search(r"\s", line[match.end() :]):
                return None  # its end may not be written yet
            found = match.groupdict().get("run_id") or next(filter(None, match.groups()), "")
            if found.strip():
                return found.strip()
    if may_come:
        return None
    if not "".join(lines).strip():
        raise Unrecordable(f"its log is empty, so it has no run id; its status is {job.status}")
    raise Unrecordable(
        f"no run id in the first {reading.log_lines} lines of its log; "
        "if it prints one, set `run_id_pattern` or `log_lines`"
    )
