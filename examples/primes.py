from math import isqrt

from prefect import flow, task

from prefect_sweep import SweepTaskRunner


@task(retries=2)
def count_primes(limit):
    return sum(all(n % d for d in range(2, isqrt(n) + 1)) for n in range(2, limit))


@flow(task_runner=SweepTaskRunner("local", name="primes"))  # or "slurm", "htcondor", "ray"
def primes(limits):
    return dict(zip(limits, count_primes.map(limits).result(), strict=True))


print(primes([1_000, 10_000, 100_000]))
