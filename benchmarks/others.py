"""The same tiny jobs by other means. Each is timed until all their files are there."""

import os
import time
from pathlib import Path

from benchmarks.ours import Sitting, calls
from tests.harness import ROOT, User, wait_until

FILES = Path(__file__).parent / "peers"
PROGRAMS = ROOT / ".venv/peers/bin"


def _timed(user: User, jobs: int, *command: object, stdin: str = "") -> Sitting:
    out = user.directory / "out"
    for directory in (out, user.directory / "logs"):
        directory.mkdir()
    began = time.monotonic()
    user.call(*command, input=stdin, timeout=3600)
    wait_until(lambda: len(os.listdir(out)) >= jobs, 3600)
    return Sitting(time.monotonic() - began, 0, *calls(user))


def sbatch(user: User, jobs: int) -> Sitting:
    options = f"--array=0-{jobs - 1}", "--output=logs/%a"
    return _timed(user, jobs, "sbatch", *options, FILES / "array.sh")


def condor_submit(user: User, jobs: int) -> Sitting:
    program = f"executable={FILES / 'array.sh'}"
    return _timed(user, jobs, "condor_submit", program, FILES / "cluster.sub", "-queue", jobs)


def gnu_parallel(user: User, jobs: int) -> Sitting:
    user.env["PARALLEL_HOME"] = str(user.directory)
    options = "--will-cite", "--joblog=joblog", "--results=logs"
    numbers = "".join(f"{n}\n" for n in range(jobs))
    return _timed(user, jobs, "parallel", *options, "echo {} > out/{}", stdin=numbers)


def submitit(user: User, jobs: int) -> Sitting:
    return _timed(user, jobs, PROGRAMS / "python", FILES / "by_submitit.py", jobs)


def hyperqueue(user: User, jobs: int) -> Sitting:
    """It listens on every address, so it gets a network of its own, with nothing but loopback."""
    alone = "unshare", "--net", "--uts", "sh", "-c"
    prepare = 'ip link set lo up && hostname localhost && exec "$@"'
    script = PROGRAMS / "python", FILES / "by_hyperqueue.py"
    return _timed(user, jobs, *alone, prepare, "sh", *script, jobs)


def snakemake(user: User, jobs: int) -> Sitting:
    """Its jobs are grouped into 16 allocations, and it looks at them as often as it can."""
    user.shim("srun", f'SLURM_CONF={os.environ["SLURM_CONF"]} real "$@"')  # it drops the variable
    options = (
        *("--executor=slurm", "--jobs=16", "--cores=1", "--slurm-no-account"),
        *("--group-components", f"packed={-(-jobs // 16)}", "--scheduler=greedy"),
        *("--default-resources", "mem_mb=900", "disk_mb=1", "runtime=10", "--latency-wait=1"),
        *("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"),
    )
    files = "--snakefile", FILES / "Snakefile", "--config", f"jobs={jobs}"
    return _timed(user, jobs, PROGRAMS / "snakemake", *options, *files)
