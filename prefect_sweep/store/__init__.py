"""The store, which is the only truth about sweeps. Queries are functions of a connection."""

from prefect_sweep.store.database import Store, open_store

__all__ = ["Store", "open_store"]
