"""Prefect blocks for the backends and the store, to save and edit in the UI."""

from prefect_sweep.blocks.backends import HTCondorPool
from prefect_sweep.blocks.backends import LocalMachine
from prefect_sweep.blocks.backends import RayCluster
from prefect_sweep.blocks.backends import SlurmCluster
from prefect_sweep.blocks.backends import SSHConnection
from prefect_sweep.blocks.store import SweepStore

__all__ = [
    "HTCondorPool",
    "LocalMachine",
    "RayCluster",
    "SSHConnection",
    "SlurmCluster",
    "SweepStore",
]
