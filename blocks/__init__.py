"""Prefect blocks for the backends and the store, to save and edit in the UI."""

from prefect_sweep.blocks.backends import LocalMachine, SlurmCluster
from prefect_sweep.blocks.store import SweepStore

__all__ = ["LocalMachine", "SlurmCluster", "SweepStore"]
