"""The names of the files and directories in a run's directory, for the driver and for the nodes.

PROTOCOL.md says who writes and who reads each of them.
"""

from pathlib import Path

# In the run's directory.
BATCHES, JOBS, INPUTS, POOLS, BUILDS = "batches", "jobs", "inputs", "lanes", "builds"
SHARED = "shared"  # a further name for each file that is stored once
SHARED_BYTES = 2**18  # from this size on, that is worth it
PRUNED = "pruned.txt"  # all that `prune` leaves
FETCHED = "fetched"  # only in a node's own copy: what the scheduler has downloaded
# In the directory of the node's scripts.
RUNTIME, CALL = "runtime.sh", "call.py"
# In a batch's directory. The endings follow a member's number, and the last three its restart.
ATTEMPTS, EXPORTS, MORE = "attempts", "environment", "more"
JOB, LOG, CLAIM, TAKEN, EXIT = "job", "log", "claim", "taken", "exit"
NOTES = "notes"  # in a claim
LOG_ARCHIVE = "logs.tar"  # beside the directories of a thousand jobs
# In a job's directory. An attempt's name goes on with its number.
CHECKPOINT, ATTEMPT = "checkpoint", "attempt-"
# In an attempt's directory.
WORK, STDOUT, STDERR, STEPS = "work", "stdout.log", "stderr.log", "steps.log"
SCRIPT, WARMUP, SUMS = "script.sh", "warmup", "inputs.sums"
# With a search's cap: made empty when the command starts, and written to when it ends.
COMMANDING = "commanding"
RETURNED, VALUE = "returned.json", "returned.pickle"  # by a function: its metrics, and all of it
ELSEWHERE = "elsewhere.txt"  # the files of `work` that were too large to come back
TRIMMED = "trimmed"  # there if `keep` has removed files from `work`; lists the globs it spared
DRY_RUN = "dry-run"  # beside the directories of a sweep's runs

# Batches are spread over directories by this many of their token's last characters.
_SHARD = 2


def for_shell() -> str:
    """Returns bash that sets each name above, and defines `find_batch` like `batch_directory`."""
    names = {name: text for name, text in globals().items() if name[0] != "_" and name.isupper()}
    assignments = " ".join(f"{name}={text}" for name, text in names.items())
    return f"{assignments}\nfind_batch() {{ value=$root/$BATCHES/${{1: -{_SHARD}}}/$1; }}"


def batch_directory(root: str, token: str) -> Path:
    """Returns the directory of a batch in the run's directory `root`."""
    return Path(root, BATCHES, token[-_SHARD:], token)


def job_directory(root: str, job: int) -> str:
    """Returns the directory of a job's attempts. A thousand jobs share a parent directory."""
    return f"{root}/{JOBS}/{job // 1000}/{job}"


def attempt_directory(root: str, job: int, attempt: int) -> str:
    """Returns the directory of one attempt's logs and `work`. Attempts count from 1."""
    return f"{job_directory(root, job)}/{ATTEMPT}{attempt}"


def checkpoint_directory(root: str, job: int) -> str:
    """Returns the directory that a job keeps from one attempt to the next."""
    return f"{job_directory(root, job)}/{CHECKPOINT}"


def inputs_directory(root: str | Path, digest: str) -> Path:
    """Returns the directory of the snapshot of inputs that has this digest."""
    return Path(root, INPUTS, digest)


def build_directory(root: str, key: str) -> str:
    """Returns the path of a shared build, to which a node appends the name of its CPU."""
    return f"{root}/{BUILDS}/{key[:2]}/{key}"


def job_destination(root: str, destination: str, job: int) -> str:
    """Returns the directory or URL under `destination` that gets a job's outputs.

    It is named like the run's directory, so that no other run or sweep writes there.
    """
    return "/".join([destination.rstrip("/"), *Path(root).parts[-2:], str(job)])
