"""A scheduler for tests. It shows what a new backend needs: this folder, and one line."""

from typing import Literal

from prefect_sweep.core.spec.backend import BackendConfig, ClusterSettings


class SpoolSettings(ClusterSettings):
    queue: str = "normal"


class SpoolConfig(BackendConfig, SpoolSettings):
    type: Literal["spool"] = "spool"

    settings = SpoolSettings

    def option_templates(self):
        return {"queue": self.queue}


CONFIG = SpoolConfig
