"""Finds what Slurm has written into a job's logs.

The patterns are Slurm's exact words, since the job's own error output is searched too: the
messages about a step go to the error output of its `srun`.
"""

import re

from prefect_sweep.backends.slurm.replies import NODE_FAILURE, OUT_OF_MEMORY, PREEMPTED, TIME_LIMIT
from prefect_sweep.core.jobs.lifecycle import Outcome
from prefect_sweep.core.jobs.verdict import CANCELLED_THERE

_MEMORY_KILL = re.compile(
    r"error: (Detected \d+ oom.kill event|Exceeded (job|step) memory limit"
    r"|(Job|Step|StepId=)[ \w.+=]+ exceeded (virtual )?memory limit \(\d+ > \d+\))"
)
# In order: a memory kill also logs a plain cancellation.
_ENDINGS = (
    (_MEMORY_KILL, OUT_OF_MEMORY),
    (re.compile(r"\*\*\* JOB .* DUE TO TIME LIMIT"), TIME_LIMIT),
    (re.compile(r"\*\*\* JOB .* DUE TO NODE FAILURE"), NODE_FAILURE),
    (re.compile(r"\*\*\* JOB .* DUE TO (PREEMPTION|JOB REQUEUE)"), PREEMPTED),
    (re.compile(r"\*\*\* JOB .* CANCELLED AT"), CANCELLED_THERE),
)
_SIGNALLED_STEP = re.compile(r"\*\*\* STEP \S+ ON \S+ CANCELLED AT")


def logged_ending(log: str) -> Outcome | None:
    """Returns the ending that Slurm has announced for the job, if any."""
    return next((outcome for pattern, outcome in _ENDINGS if pattern.search(log)), None)


def has_signalled_step(log: str) -> bool:
    """Whether a step was told to stop. The line is the same for a preemption as for a `kill`."""
    return bool(_SIGNALLED_STEP.search(log))
