"""Prefect blocks for the backends and the store, to save and edit in the UI."""

from prefect_sweep.blocks.backends import (
    HTCondorPool,
    LocalMachine,
    RayCluster,
    SlurmCluster,
    SSHConnection,
)
from prefect_sweep.blocks.store import SweepStore

__all__ = [
    "HTCondorPool",
    "LocalMachine",
    "RayCluster",
    "SSHConnection",
    "SlurmCluster",
    "SweepStore",
]
