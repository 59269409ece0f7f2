"""The local backend's keys in a spec, and its traits."""

from typing import Literal

from pydantic import (
    Field,
)

from prefect_sweep.core.spec.backend import BackendConfig, BackendSettings


class LocalSettings(BackendSettings):
    slots: int | None = Field(
        default=None,
        ge=1,
        le=10**9,
        description="How many jobs run at once. The default is what fits the cores.",
    )


class LocalConfig(BackendConfig, LocalSettings):
    type: Literal["local"] = "local"

    settings = LocalSettings
    runs_here = True
    quotes_jobs = False

    @property
    def why_not_detached(self) -> str:
        return (
            "--detach needs a cluster, since local jobs are started by the command that waits "
            "for them. Leave it out, and use tmux or nohup to keep that command running."
        )

    @property
    def stated_slots(self) -> int | None:
        return self.slots


CONFIG = LocalConfig
