"""The names of the files and directories in a run's directory."""

from pathlib import Path

WORK, STDOUT, STDERR, STEPS = "work", "stdout.log", "stderr.log", "steps.log"
RETURNED = "returned.json"  # by a function
# In an attempt's directory: the files of `work` that were too large to come back, one on each line.
ELSEWHERE = "elsewhere.txt"
DRY_RUN = "dry-run"  # beside the directories of a sweep's runs


def job_directory(root: str, job: int) -> str:
    return f"{root}/jobs/{job // 1000}/{job}"


def attempt_directory(root: str, job: int, attempt: int) -> str:
    return f"{job_directory(root, job)}/attempt-{attempt}"


def checkpoint_directory(root: str, job: int) -> str:
    return f"{job_directory(root, job)}/checkpoint"


def inputs_directory(root: str | Path, digest: str) -> Path:
    return Path(root, "inputs", digest)


def job_destination(root: str, destination: str, job: int) -> str:
    """Named like the run's directory, so that no other run or sweep writes there."""
    return "/".join([destination.rstrip("/"), *Path(root).parts[-2:], str(job)])
