"""The block that says where the store is."""

from prefect.blocks.core import Block
from pydantic import Field, HttpUrl, SecretStr


class SweepStore(Block):
    """The database that holds sweeps' jobs, results and speedups.

    Flows take its name as their `store` parameter, and commands as `--store`.

    Example:
        Run a sweep whose results go to a shared database:
        ```python
        from prefect_sweep.blocks import SweepStore
        from prefect_sweep.flows import run_sweep

        store = SweepStore.load("BLOCK_NAME")  # to look at it or edit it
        run_sweep("stencil.yaml", store="BLOCK_NAME")
        ```
    """

    _block_type_name = "Sweep Store"
    _block_type_slug = "sweep-store"
    _documentation_url = HttpUrl("https://docs.sqlalchemy.org/en/latest/core/engines.html")

    url: SecretStr = Field(
        title="URL",
        description="Like postgresql://user:password@host/database or sqlite:////path/store.db.",
    )
