"""Times `results` and `history` on stores of several sizes, which `model.py` fills.

It prints the median CPU seconds of three calls, and that time for each thousand points that are
read. The second figure stays level if the command is linear.
"""

import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

SIZES = [(1_000, 10), (10_000, 10), (1_000, 100), (10_000, 100)]  # points and runs
REPEATS = 2


def cpu_seconds(*command: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", *command], stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(directory: Path, points: int, runs: int) -> None:
    os.environ["PREFECT_SWEEP_HOME"] = str(directory)
    spec = directory / "s.yaml"
    keys = {"parameters": {"n": {"from": 1, "to": points}}, "command": "true {{ n }}"}
    spec.write_text(
        json.dumps(keys | {"baseline": {"n": 1}, "repeats": REPEATS, "backend": "slurm"})
    )
    cpu_seconds("benchmarks.model", str(spec))
    copy_run(directory / "store.db", runs)
    for command, read in (
        (("results", "--format=json"), points),
        (("history", "--json"), points * runs),
    ):
        times = [cpu_seconds("prefect_sweep", command[0], "s", command[1]) for _ in range(3)]
        print(
            f"{command[0]:8} {points:6,} points {runs:4} runs {median(times):7.1f} s "
            f"{median(times) / read * 1000:6.3f} s for each 1,000",
            flush=True,
        )


def copy_run(store: Path, runs: int) -> None:
    """Gives the store's one run later copies, whose samples have 5% of noise."""
    ids = {"runs": "run_id", "points": "point_id", "jobs": "job_id", "batches": "batch_id"}
    ids["attempts"] = "attempt_id"
    with closing(sqlite3.connect(store)) as connection, connection:
        sizes = {
            column: connection.execute(f"SELECT max(id) FROM {table}").fetchone()[0]
            for table, column in ids.items()
        }
        for table in (*ids, "samples", "speedups"):
            names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            shifts = sizes | {"id": sizes.get(ids.get(table, ""))}
            if table == "runs":
                shifts["number"] = 1
            values = {name: f"{name} + :copy * {shifts[name]}" for name in names if name in shifts}
            values["token"] = "token || :copy"
            if table == "samples":
                values["value"] = "value * (1 + random() % 87 / 1000.0)"
            copied = ", ".join(values.get(name, f'"{name}"') for name in names)
            connection.execute(f"CREATE TEMP TABLE first_{table} AS SELECT * FROM {table}")
            connection.executemany(
                f"INSERT INTO {table} SELECT {copied} FROM first_{table}",
                [{"copy": copy} for copy in range(1, runs)],
            )


if __name__ == "__main__":
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), *size)
