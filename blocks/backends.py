"""A block for each backend. Its fields are those of the spec's `backend`."""

from prefect.blocks.core import Block
from pydantic import HttpUrl

from prefect_sweep.core.backend_config import LocalSettings, SlurmSettings


class LocalMachine(Block, LocalSettings):
    """Runs a sweep's jobs on the machine that runs the flow.

    A spec names it by setting its backend to local-machine/NAME.

    Example:
        Run a sweep with a saved block:
        ```python
        from prefect_sweep.blocks import LocalMachine
        from prefect_sweep.flows import run_sweep

        machine = LocalMachine.load("BLOCK_NAME")
        run_sweep("stencil.yaml", backend=machine)
        ```
    """

    _block_type_name = "Local Machine"
    _block_type_slug = "local-machine"
    _documentation_url = HttpUrl("https://docs.prefect.io/v3/concepts/blocks")


class SlurmCluster(Block, SlurmSettings):
    """Runs a sweep's jobs on the Slurm cluster whose login node runs the flow.

    A spec names it by setting its backend to slurm-cluster/NAME.

    Example:
        Run a sweep with a saved block:
        ```python
        from prefect_sweep.blocks import SlurmCluster
        from prefect_sweep.flows import run_sweep

        cluster = SlurmCluster.load("BLOCK_NAME")
        run_sweep("stencil.yaml", backend=cluster)
        ```
    """

    _block_type_name = "Slurm Cluster"
    _block_type_slug = "slurm-cluster"
    _documentation_url = HttpUrl("https://slurm.schedmd.com/sbatch.html")
