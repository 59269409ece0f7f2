"""The exit record that the wrapper leaves. It comes from a node, so nothing in it is trusted."""

import re
import signal
from dataclasses import dataclass

from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.wording import printable

_STAGE_CAUSES = {
    "container": Cause.BUILD,
    "prepare": Cause.NODE_FAILURE,
    "setup": Cause.BUILD,
    "build": Cause.BUILD,
    "command": Cause.EXIT_CODE,
    "outputs": Cause.MISSING_OUTPUT,
    "validate": Cause.INVALID_OUTPUT,
    "destination": Cause.MISSING_OUTPUT,
    "return": Cause.MISSING_OUTPUT,
}
_OUR_STAGES = {
    "container": "its container could not be started",
    "prepare": "the node could not set up the job's directory",
    "destination": "its outputs could not be copied to `destination`",
}
_SIGNALS = {128 + number: number.name for number in signal.Signals}
_KILLS = (128 + signal.SIGKILL, 128 + signal.SIGTERM)


@dataclass(frozen=True)
class ExitRecord:
    outcome: Outcome
    stage: str
    host: str | None = None
    wall_time: float | None = None
    cpu_time: float | None = None
    peak_memory: float | None = None  # MiB
    cpu_model: str | None = None
    cores: str | None = None
    command_span: tuple[float, ...] = ()  # its start and its end, by the node's clock
    began: float | None = None  # the attempt's own start
    worker: str | None = None  # the one that ran it, if it was packed
    killed: bool = False  # whether only the scheduler can know why it ended


def worker_name(text: str) -> str | None:
    """Its batch's token and its place in that batch."""
    return text if re.fullmatch(r"[a-z0-9-]{1,40}\.[0-9]{1,5}", text) else None


def last_lines(log: str) -> str:
    lines = printable(log.replace("\r", "\n")).splitlines()
    return "\n".join([line[:300] for line in lines if line.strip()][-15:])


def parse_record(text: str) -> ExitRecord | None:
    """None unless the record is whole. Of lines with the same key, the last counts."""
    fields = dict(line.partition("=")[::2] for line in printable(text).split("\n"))
    stage, status = fields.get("stage", ""), fields.get("status", "")
    if not re.fullmatch("[0-9]{1,3}", status) or stage not in (*_STAGE_CAUSES, "done"):
        return None
    wall_time, cpu_time = _times(fields)
    host = fields.get("host", "")[:255] or None
    peak = fields.get("peak", "")
    return ExitRecord(
        _outcome(stage, int(status), fields),
        stage,
        host,
        wall_time,
        cpu_time,
        round(int(peak) / 1024, 1) if re.fullmatch("[1-9][0-9]{0,12}", peak) else None,
        " ".join(fields.get("cpu", "").split())[:200] or None,
        fields.get("cores", "").strip()[:200] or None,
        _span(fields, "clock"),
        next(iter(_numbers(fields, "began")), None),
        worker_name(fields.get("worker", "")),
        fields.get("stopped", "outside" if int(status) in _KILLS else "") == "outside",
    )


def _numbers(fields: dict[str, str], key: str) -> list[float]:
    # Bash prints times with the locale's decimal mark.
    found = re.findall(r"[0-9]{1,12}[.,][0-9]{1,9}", fields.get(key, ""))
    return [float(number.replace(",", ".")) for number in found]


def _span(fields: dict[str, str], key: str) -> tuple[float, ...]:
    numbers = _numbers(fields, key)
    return tuple(numbers) if len(numbers) == 2 else ()


def _outcome(stage: str, status: int, fields: dict[str, str]) -> Outcome:
    if stage == "done" and status == 0 and "stopped" not in fields:
        return Outcome(State.SUCCEEDED, exit_code=0, message=_caution(fields))
    exit_code = 0 if stage in ("outputs", "validate", "destination", "return") else status
    if fields.get("stopped") == "limit":
        return failure(Cause.TIME_LIMIT, f"its time ran out during `{stage}`", exit_code)
    if "warned" in fields:
        return failure(Cause.TIME_LIMIT, "it stopped after the time limit's warning", exit_code)
    if "stopped" in fields or stage == "done":
        return failure(Cause.SIGNAL, f"it was stopped from outside during `{stage}`", status)
    if stage == "prepare" and "thinned" in fields:
        message = "the snapshot of its inputs has lost files, so it did not run"
        return failure(_STAGE_CAUSES[stage], message, None)
    if stage in _OUR_STAGES:
        return failure(_STAGE_CAUSES[stage], _OUR_STAGES[stage], exit_code and None)
    if stage == "outputs":
        return failure(
            _STAGE_CAUSES[stage], f"nothing matches {fields.get('missing', '')[:200]}", 0
        )
    if stage == "return":
        message = f"{fields.get('missing', '')[:200]} is too large to come back"
        message += "; raise `fetch_limit`, or set `destination`"
        return failure(_STAGE_CAUSES[stage], message, 0)
    if stage == "command" and "unreturned" in fields:
        return failure(_STAGE_CAUSES[stage], "Python ended before the function had returned", 0)
    if stage == "command" and "raised" in fields:
        return failure(_STAGE_CAUSES[stage], fields["raised"][:1500], exit_code)
    if status in _SIGNALS:
        cause = Cause.SIGNAL if stage == "command" else _STAGE_CAUSES[stage]
        return failure(cause, f"`{stage}` was killed by {_SIGNALS[status]}", exit_code)
    return failure(_STAGE_CAUSES[stage], f"`{stage}` exited with status {status}", exit_code)


def _caution(fields: dict[str, str]) -> str | None:
    """It follows the words "succeeded with"."""
    if not (match := re.fullmatch("([0-9]{1,6}) ([0-9]{1,3})", fields.get("unchecked", ""))):
        return None
    return (
        f"a command in item {match[1]} of `setup` that exited with status {match[2]}; "
        "add `set -e` to stop there, or `|| true` if that is meant"
    )


def _times(fields: dict[str, str]) -> tuple[float | None, float | None]:
    if len(call := _numbers(fields, "call")) == 2:  # a function's own, without the start of Python
        return call[0], round(call[1], 6)
    times, clock = _numbers(fields, "times"), _numbers(fields, "clock")
    # With a read-only TIMEFORMAT there is only what `times` prints, such as 0m1.250s 0m0.004s.
    spent = re.findall("([0-9]{1,9})m([0-9]{1,2})[.,]([0-9]{1,6})s", fields.get("spent", ""))
    if len(spent) == len(clock) == 2:
        times = [0, *(60 * int(m) + float(f"{s}.{fraction}") for m, s, fraction in spent)]
    if len(times) != 3:
        return None, None
    # `time` counts milliseconds. Bash 5 also has a clock in microseconds, which short jobs need.
    wall_time = clock[1] - clock[0] if len(clock) == 2 and clock[1] > clock[0] else times[0]
    return round(wall_time, 6), round(times[1] + times[2], 3)
