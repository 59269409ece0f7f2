"""Runs so many tiny jobs as one submitit array, and waits for their results."""

import sys
from pathlib import Path

import submitit


def tiny(n):
    Path("out", str(n)).write_text(f"{n}\n")


if __name__ == "__main__":
    executor = submitit.SlurmExecutor(folder="logs")
    executor.update_parameters(array_parallelism=1000)
    for job in executor.map_array(tiny, range(int(sys.argv[1]))):
        job.result()
