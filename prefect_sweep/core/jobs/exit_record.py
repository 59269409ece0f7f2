"""Parses the exit record that the wrapper leaves: lines of `key=value`.

node/PROTOCOL.md lists the keys. The record comes from a node, so nothing in it is trusted.
"""

import math
import re
import signal
from collections import defaultdict
from dataclasses import dataclass

from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.provenance import Software
from prefect_sweep.core.wording import printable

# The cause of a failure at each stage of an attempt.
_STAGE_CAUSES = {
    "container": Cause.BUILD,
    "prepare": Cause.NODE_FAILURE,
    "setup": Cause.BUILD,
    "build": Cause.BUILD,
    "record": Cause.BUILD,
    "command": Cause.EXIT_CODE,
    "outputs": Cause.MISSING_OUTPUT,
    "validate": Cause.INVALID_OUTPUT,
    "destination": Cause.MISSING_OUTPUT,
    "return": Cause.MISSING_OUTPUT,
    "scratch": Cause.NODE_FAILURE,
}
# The stages that run none of the user's text, each with the message for its failure.
_OUR_STAGES = {
    "container": "its container could not be started",
    "prepare": "the node could not set up the job's directory",
    "scratch": "its directory in `scratch` could not be made, or copied back",
    "destination": "its outputs could not be copied to `destination`",
}
# Bash reports the end by a signal as 128 plus its number.
_SIGNALS = {128 + number: number.name for number in signal.Signals}
_KILLS = (128 + signal.SIGKILL, 128 + signal.SIGTERM)
_RECORD = "record."  # starts the key of each line that a `record` command printed
_UNSHARED = (
    "a build whose files hold their directory's path, so that each job makes its own; "
    "for debug information, add -ffile-prefix-map=$PWD=."
)
_TIME_SLICE = 0.003  # in seconds: about how long Linux runs one busy process before another
_LEAST_CPU_TIME = 0.02  # in a shorter command, one switch would pass for a long wait


@dataclass(frozen=True)
class ExitRecord:
    """How an attempt or a worker ended, and what was measured, by the node's own account."""

    outcome: Outcome
    stage: str  # the last one that it reached, or `done`
    host: str | None = None
    wall_time: float | None = None
    cpu_time: float | None = None
    peak_memory: float | None = None  # MiB
    build_memory: float | None = None  # MiB: the build's peak, also if another job made it
    cpu_model: str | None = None
    cores: str | None = None
    command_span: tuple[float, ...] = ()  # its start and its end, by the node's clock
    began: float | None = None  # the attempt's own start
    worker: str | None = None  # the one that ran it, if it was packed
    killed: bool = False  # whether only the scheduler can know why it ended
    software: Software | None = None  # not masked yet; None if it did not get past `setup`
    cpu_wait: float | None = None  # the share of its time in which it could run, but had no CPU
    got_sigkill: bool = False  # whether it ended so, and not at the wrapper's hands
    has_neighbours: bool = False  # whether its worker may have run other jobs at the same time


def worker_name(text: str) -> str | None:
    """The text, if it has the form of a worker's name: its batch's token, a dot and its index."""
    return text if re.fullmatch(r"[a-z0-9-]{1,40}\.[0-9]{1,5}", text) else None


def last_lines(log: str) -> str:
    """The end of a log, made printable and short enough to store and to show."""
    lines = printable(log.replace("\r", "\n")).splitlines()
    return "\n".join([line[:300] for line in lines if line.strip()][-15:])


def parse_record(text: str) -> ExitRecord | None:
    """The record, or None if it is not whole.

    Of lines with the same key the last counts, but those of a `record` command are joined.
    """
    fields = {}
    recorded = defaultdict(list)
    for line in printable(text).split("\n"):
        key, _, value = line.partition("=")
        fields[key] = value
        if key.startswith(_RECORD):
            recorded[key.removeprefix(_RECORD)].append(value.rstrip())
    stage, status = fields.get("stage", ""), fields.get("status", "")
    if not re.fullmatch("[0-9]{1,3}", status) or stage not in (*_STAGE_CAUSES, "done"):
        return None
    wall_time, cpu_time = _times(fields)
    began = _numbers(fields, "began")
    return ExitRecord(
        outcome=_outcome(stage, int(status), fields),
        stage=stage,
        host=fields.get("host", "")[:255] or None,
        wall_time=wall_time,
        cpu_time=cpu_time,
        peak_memory=_mebibytes(fields.get("peak", "")),
        build_memory=_mebibytes(fields.get("build_peak", "")),
        cpu_model=" ".join(fields.get("cpu", "").split())[:200] or None,
        cores=fields.get("cores", "").strip()[:200] or None,
        command_span=_span(fields, "clock") or _span(fields, "dates"),
        began=began[0] if began else None,
        worker=worker_name(fields.get("worker", "")),
        killed=_was_killed(int(status), fields),
        software=_software(fields, recorded),
        cpu_wait=_cpu_wait(fields),
        got_sigkill=int(status) == 128 + signal.SIGKILL and "stopped" not in fields,
        has_neighbours="neighbours" in fields,
    )


def _software(fields: dict[str, str], recorded: dict[str, list[str]]) -> Software | None:
    if "path" not in fields:
        return None
    return Software(
        kernel=fields.get("kernel", "")[:200] or None,
        modules=fields.get("modules"),
        path=fields["path"],
        record={name: "\n".join(lines).strip() for name, lines in recorded.items()},
    )


def _cpu_wait(fields: dict[str, str]) -> float | None:
    """Estimates the share of the command's time that it spent waiting for a CPU.

    Linux keeps no sum of that over a tree of processes, but it does count context switches. Each
    time that the command was put off a CPU against its will, it lost about one time slice. Two
    things keep the estimate from being too high. Switches that the command made by itself are
    taken off, since in a pipeline each of those wakes a process that displaces another of its own.
    And it cannot have waited for longer than its threads were not running.
    """
    match = re.fullmatch("([0-9]{1,15}) ([0-9]{1,15})", fields.get("switches", ""))
    wall_time, cpu_time = _command_times(fields)
    if not match or not wall_time or cpu_time is None or cpu_time < _LEAST_CPU_TIME:
        return None
    voluntary, involuntary = int(match[1]), int(match[2])
    threads = max(1, math.ceil(cpu_time / wall_time - 0.1))
    waited = min((involuntary - voluntary) * _TIME_SLICE, threads * wall_time - cpu_time)
    return round(max(0, waited) / (threads * wall_time), 3)


def _mebibytes(kibibytes: str) -> float | None:
    if not re.fullmatch("[1-9][0-9]{0,12}", kibibytes):
        return None
    return round(int(kibibytes) / 1024, 1)


def _was_killed(status: int, fields: dict[str, str]) -> bool:
    """Whether something other than the wrapper's own time limit killed it."""
    if "stopped" in fields:
        return fields["stopped"] == "outside"
    # A worker with several slots goes on after such a job, so its end would explain nothing.
    return status in _KILLS and "neighbours" not in fields


def _numbers(fields: dict[str, str], key: str) -> list[float]:
    # Bash prints times with the locale's decimal mark.
    found = re.findall(r"[0-9]{1,12}[.,][0-9]{1,9}", fields.get(key, ""))
    return [float(number.replace(",", ".")) for number in found]


def _span(fields: dict[str, str], key: str) -> tuple[float, ...]:
    numbers = _numbers(fields, key)
    return tuple(numbers) if len(numbers) == 2 else ()


def _outcome(stage: str, status: int, fields: dict[str, str]) -> Outcome:
    """Success, a stop from outside, or else the failure of the stage that it reached."""
    if stage == "done" and status == 0 and "stopped" not in fields:
        return Outcome(State.SUCCEEDED, exit_code=0, message=_caution(fields))
    # The exit code is the command's, and these stages come only after that has succeeded.
    exit_code = 0 if stage in ("outputs", "validate", "destination", "return") else status
    if fields.get("stopped") == "limit":
        return failure(Cause.TIME_LIMIT, f"its time ran out during `{stage}`", exit_code)
    if fields.get("stopped") == "cap":
        return failure(Cause.CAPPED, "it took over `cap` times as long as the best so far")
    if "memory_kill" in fields:
        return failure(Cause.OUT_OF_MEMORY, "the kernel killed a process for memory", exit_code)
    if "warned" in fields:
        return failure(Cause.TIME_LIMIT, "it stopped after the time limit's warning", exit_code)
    if "stopped" in fields or stage == "done":
        return failure(Cause.SIGNAL, f"it was stopped from outside during `{stage}`", status)
    return _failure_of_stage(stage, status, exit_code, fields)


def _failure_of_stage(stage: str, status: int, exit_code: int, fields: dict[str, str]) -> Outcome:
    cause, missing = _STAGE_CAUSES[stage], fields.get("missing", "")[:200]
    if stage == "prepare" and "thinned" in fields:
        message = "the snapshot of its inputs has lost files or been changed, so it did not run"
        return failure(cause, message)
    if stage in _OUR_STAGES:
        # The status of one of our own steps would pass for the command's.
        return failure(cause, _OUR_STAGES[stage], 0 if exit_code == 0 else None)
    if stage == "outputs":
        return failure(cause, f"nothing matches {missing}", 0)
    if stage == "return":
        advice = "raise `fetch_limit`, or set `destination`"
        return failure(cause, f"{missing} is too large to come back; {advice}", 0)
    if stage == "command" and (of_function := _failure_of_function(exit_code, fields)):
        return of_function
    if status in _SIGNALS:
        if stage == "command":
            cause = Cause.SIGNAL
        return failure(cause, f"`{stage}` was killed by {_SIGNALS[status]}", exit_code)
    return failure(cause, f"`{stage}` exited with status {status}", exit_code)


def _failure_of_function(exit_code: int, fields: dict[str, str]) -> Outcome | None:
    if "unfit" in fields:
        return failure(Cause.BUILD, fields["unfit"][:1500], exit_code)
    if "unreturned" in fields:
        return failure(Cause.EXIT_CODE, "Python ended before the function had returned", 0)
    if "raised" in fields:
        return failure(Cause.EXIT_CODE, fields["raised"][:1500], exit_code)
    return None


def _caution(fields: dict[str, str]) -> str | None:
    """Notes a failure in `setup`, or a build that cannot be shared. It follows "succeeded with"."""
    if not (match := re.fullmatch("([0-9]{1,6}) ([0-9]{1,3})", fields.get("unchecked", ""))):
        return _UNSHARED if "unshared" in fields else None
    return (
        f"a command in item {match[1]} of `setup` that exited with status {match[2]}; "
        "add `set -e` to stop there, or `|| true` if that is meant"
    )


def _times(fields: dict[str, str]) -> tuple[float | None, float | None]:
    """The wall time and the CPU time of the function or the command, in seconds."""
    call = _numbers(fields, "call")
    if len(call) == 2:  # a function's own, without the start of Python
        return call[0], round(call[1], 6)
    return _command_times(fields)


def _command_times(fields: dict[str, str]) -> tuple[float | None, float | None]:
    times, clock = _numbers(fields, "times"), _numbers(fields, "clock")
    # With a read-only TIMEFORMAT there is only what `times` prints, such as 0m1.250s 0m0.004s.
    spent = re.findall("([0-9]{1,9})m([0-9]{1,2})[.,]([0-9]{1,6})s", fields.get("spent", ""))
    span = _span(fields, "clock") or _span(fields, "dates")
    if len(spent) == 2 and span:
        elapsed = max(0, span[1] - span[0])
        times = [elapsed, *(60 * int(m) + float(f"{s}.{fraction}") for m, s, fraction in spent)]
    if len(times) != 3:
        return None, None
    # `time` counts milliseconds. Bash 5 also has a clock in microseconds, which short jobs need.
    wall_time = clock[1] - clock[0] if len(clock) == 2 and clock[1] > clock[0] else times[0]
    return round(wall_time, 6), round(times[1] + times[2], 3)
