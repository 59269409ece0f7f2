"""Records what the testbed's Slurm prints, for test_replies.py.

With a testbed up: python -m tests.backends.slurm.record
"""

import json
import socket
import subprocess
import tempfile
from pathlib import Path

from prefect_sweep.backends.slurm.replies import ACCOUNTING_FORMAT, QUEUE_FORMAT
from tests.harness import wait_until

TOKEN = "sweep-0123456789abcdef"
# Member 3 is cancelled, and member 4 runs on.
JOBS = "case $SLURM_ARRAY_TASK_ID in 0) ;; 1) exit 3 ;; 2) kill -9 $$ ;; *) srun sleep 600 ;; esac"
MISTAKES = [
    *("--partition=nowhere", "--account=nobody", "--qos=none", "--reservation=none"),
    *("--mem=900G", "--mem=lots", "--time=soon", "--nodes=x", "--cpus-per-task=x"),
    *("--constraint=none", "--gres=none:1", "--gpus=99", "--licenses=none", "--nodelist=none"),
    *("--mail-type=x", "--no-such-option", "--dependency=x", "--hint=x", "--begin=x", "--signal=x"),
]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


def record(directory):
    sbatch = ("sbatch", "--parsable", f"--chdir={directory}", "--output=%a.log")
    job = run(*sbatch, f"--job-name=s.{TOKEN}", "--array=0-4", f"--wrap={JOBS}").stdout.strip()
    squeue = ("squeue", f"-j{job}", "-r", "-h", "--states=all", f"--Format={QUEUE_FORMAT}")
    sacct = ("sacct", f"-j{job}", "-n", "-P", "-D", f"--format={ACCOUNTING_FORMAT}")
    wait_until(lambda: run(*sacct).stdout.count(".0|RUNNING") == 2)
    run("scancel", f"{job}_3")
    wait_until(lambda: "_3|CANCELLED" in run(*squeue).stdout)
    wait_until(lambda: "_3|CANCELLED" in run(*sacct).stdout)
    printed = {
        "squeue": run(*squeue).stdout,
        "sacct": run(*sacct).stdout,
        "log": Path(directory, "3.log").read_text(),
        "mistakes": {each: run(*sbatch, each, "--wrap=true").stderr for each in MISTAKES},
    }
    run("scancel", job)
    return printed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        text = json.dumps(record(scratch), indent=1).replace(scratch, "/work")
    host = socket.gethostname().partition(".")[0]
    for before, after in ("||", "  ", "-:", " :"):
        text = text.replace(f"{before}{host}{after}", f"{before}node{after}")
    version = run("sinfo", "--version").stdout.split()[-1]
    (Path(__file__).parent / "recorded" / f"{version}.json").write_text(text + "\n")
