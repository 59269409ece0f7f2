"""A block for each backend. Its fields are those of the spec's `backend`."""

from prefect.blocks.core import Block
from prefect.blocks.fields import SecretDict
from pydantic import Field, HttpUrl, SecretStr

from prefect_sweep.backends.htcondor.config import HTCondorSettings
from prefect_sweep.backends.local.config import LocalSettings
from prefect_sweep.backends.ray.config import RaySettings
from prefect_sweep.backends.slurm.config import SlurmSettings
from prefect_sweep.blocks._form import Form
from prefect_sweep.core.spec.backend import SSHSettings

_LOGIN = "The login node, if the flow runs on another machine."


class SSHConnection(Block, SSHSettings):
    """The way to a cluster's login node. Keys, jump hosts and tickets are OpenSSH's own.

    A spec names it by setting its backend's ssh to ssh-connection/NAME.

    Example:
        Run a sweep on the Slurm cluster behind a saved block:
        ```python
        from prefect_sweep.blocks import SSHConnection
        from prefect_sweep.flows import run_sweep

        login = SSHConnection.load("BLOCK_NAME")
        run_sweep("stencil.yaml", backend={"type": "slurm", "ssh": login})
        ```
    """

    _block_type_name = "SSH Connection"
    _block_type_slug = "ssh-connection"
    _documentation_url = HttpUrl("https://man.openbsd.org/ssh_config")


class LocalMachine(Form, Block, LocalSettings):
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
    _usual_fields = ("slots",)


class SlurmCluster(Form, Block, SlurmSettings):
    """Runs a sweep's jobs on a Slurm cluster.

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
    _usual_fields = ("partition", "account", "qos", "ssh", "max_jobs", "options", "workers")

    ssh: SSHConnection | None = Field(default=None, title="SSH", description=_LOGIN)


class HTCondorPool(Form, Block, HTCondorSettings):
    """Runs a sweep's jobs on an HTCondor pool.

    A spec names it by setting its backend to htcondor-pool/NAME.

    Example:
        Run a sweep with a saved block:
        ```python
        from prefect_sweep.blocks import HTCondorPool
        from prefect_sweep.flows import run_sweep

        pool = HTCondorPool.load("BLOCK_NAME")
        run_sweep("stencil.yaml", backend=pool)
        ```
    """

    _block_type_name = "HTCondor Pool"
    _block_type_slug = "htcondor-pool"
    _documentation_url = HttpUrl("https://htcondor.readthedocs.io")
    _usual_fields = ("ssh", "requirements", "flavour", "max_jobs", "options", "workers")

    ssh: SSHConnection | None = Field(default=None, title="SSH", description=_LOGIN)


class RayCluster(Form, Block, RaySettings):
    """Runs a sweep's jobs on a Ray cluster, as Ray jobs or as tasks.

    A spec names it by setting its backend to ray-cluster/NAME.

    Example:
        Run a sweep with a saved block:
        ```python
        from prefect_sweep.blocks import RayCluster
        from prefect_sweep.flows import run_sweep

        cluster = RayCluster.load("BLOCK_NAME")
        run_sweep("stencil.yaml", backend=cluster)
        ```
    """

    _block_type_name = "Ray Cluster"
    _block_type_slug = "ray-cluster"
    _documentation_url = HttpUrl("https://docs.ray.io/en/latest/cluster/getting-started.html")
    _usual_fields = ("address", "token", "mode", "cluster_address", "runtime_env", "max_jobs")

    token: SecretStr | None = Field(
        default=None, description="The cluster's token. The default is RAY_AUTH_TOKEN."
    )
    headers: SecretDict = Field(
        default_factory=lambda: SecretDict({}), description="HTTP headers to send with every call."
    )
