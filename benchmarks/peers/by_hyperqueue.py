"""Tiny jobs in 16 slots of HyperQueue, each in a directory of its own, with no journal."""

import sys
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

with LocalCluster(str(Path("server").absolute()), WorkerConfig(cores=16)) as cluster:
    client, job = cluster.client(), Job()
    for n in range(int(sys.argv[1])):
        directory = Path("out", str(n)).absolute()
        job.program(
            ["bash", "-c", f"echo {n} > out.txt"],
            cwd=str(directory),
            stdout=str(directory / "stdout"),
            stderr=str(directory / "stderr"),
        )
    client.wait_for_jobs([client.submit(job)])
