"""Makes so many small calls on Slurm by one of several means, and checks their results.

Usage: small_calls.py MEANS COUNT
"""

import sys


def square(n):
    return n * n


def by_submitit(numbers):
    import submitit

    executor = submitit.SlurmExecutor(folder="logs")
    executor.update_parameters(array_parallelism=1000)
    return [job.result() for job in executor.map_array(square, numbers)]


def by_executor(numbers, backend="slurm", chunksize=1):
    from prefect_sweep import SweepExecutor

    with SweepExecutor(backend) as executor:
        return list(executor.map(square, numbers, chunksize=chunksize))


def by_chunks(numbers):
    return by_executor(numbers, chunksize=-(-len(numbers) // 16))


def by_packed_executor(numbers):
    return by_executor(numbers, {"type": "slurm", "workers": 16})


def _in_a_flow(runner, numbers):
    from prefect import flow, task

    def squares():
        # One by one: the list's own `result()` fails on prefect-submitit's futures.
        return [future.result() for future in task(square).map(numbers)]

    return flow(squares, task_runner=runner)()


def by_task_runner(numbers):
    from prefect_sweep import SweepTaskRunner

    return _in_a_flow(SweepTaskRunner("slurm"), numbers)


def by_prefect_submitit(numbers):
    from prefect_submitit import SlurmTaskRunner

    runner = SlurmTaskRunner(slurm_partition="main", mem_gb=0.5, poll_interval=0.5)
    return _in_a_flow(runner, numbers)


if __name__ == "__main__":
    numbers = list(range(int(sys.argv[2])))
    assert globals()[f"by_{sys.argv[1]}"](numbers) == list(map(square, numbers))
