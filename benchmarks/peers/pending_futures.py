"""Waits on so many futures whose jobs never start.

Usage: pending_futures.py executor|task_runner COUNT
"""

import sys

import prefect_sweep

NEVER_STARTS = {"type": "slurm", "partition": "parked"}


def square(n):
    return n * n


def by_executor(numbers):
    with prefect_sweep.SweepExecutor(NEVER_STARTS, name="s") as executor:
        futures = [executor.submit(square, n) for n in numbers]
        print("all are pending", flush=True)
        futures[0].result()


def by_task_runner(numbers):
    from prefect import flow, task

    @flow(task_runner=prefect_sweep.SweepTaskRunner(NEVER_STARTS, name="s"))
    def squares():
        futures = task(square).map(numbers)
        print("all are pending", flush=True)
        futures.wait()

    squares()


if __name__ == "__main__":
    globals()[f"by_{sys.argv[1]}"](range(int(sys.argv[2])))
