"""Ray's keys in a spec, and its traits."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    SecretStr,
)

from prefect_sweep.backends.ray.masking import masked
from prefect_sweep.backends.ray.values import head_address, to_verify, typed_runtime_env
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.spec.backend import BackendConfig, BackendSettings, ClusterSettings
from prefect_sweep.core.spec.fields import Secret, Text, dump


class RaySettings(ClusterSettings):
    address: Text | None = Field(
        default=None,
        description="The dashboard, like http://head:8265. The default is RAY_API_SERVER_ADDRESS.",
    )
    mode: Literal["jobs", "tasks"] = Field(
        default="jobs", description="A Ray job for each job, or a task on the cluster's workers."
    )
    cluster_address: Annotated[Text, AfterValidator(head_address)] | None = Field(
        default=None,
        description="For tasks: the head, as host:port or ray://host:port. Default: RAY_ADDRESS.",
    )
    verify: Annotated[bool | str, BeforeValidator(to_verify)] = Field(
        default=True, description="Whether to check TLS certificates, or the path of the CA's."
    )
    runtime_env: Annotated[dict[str, Any], AfterValidator(typed_runtime_env)] = Field(
        default_factory=dict, description='Ray\'s runtime environment, such as {"pip": ["numpy"]}.'
    )
    metadata: dict[str, Text] = Field(default_factory=dict, description="Attached to each Ray job.")
    resources: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(
        default_factory=dict, description='Custom resources for each job, such as {"licence": 1}.'
    )
    label_selector: dict[str, Text] = Field(
        default_factory=dict, description="The labels that a job's node must have."
    )


def _to_credential(item: object) -> Secret | SecretStr | None:
    """Reads a reference to a secret from a mapping, and anything else as the secret itself."""
    if isinstance(item, dict):
        return Secret.model_validate(item)
    return item if isinstance(item, Secret | SecretStr | None) else SecretStr(str(item))


def _revealed(item: Any) -> Any:
    """Unwraps the headers of a block, which keeps them all as one secret."""
    return item.get_secret_value() if hasattr(item, "get_secret_value") else item


# A value, unlike a reference, is taken out of the backend before that is stored.
Credential = Annotated[
    Secret | SecretStr | None,
    PlainValidator(_to_credential, json_schema_input_type=Secret | str),
    PlainSerializer(lambda item: None if isinstance(item, SecretStr) else dump(item)),
]


class RayConfig(BackendConfig, RaySettings):
    type: Literal["ray"] = "ray"
    token: Credential = None
    headers: Annotated[dict[str, Credential], BeforeValidator(_revealed)] = Field(
        default_factory=dict
    )
    block: Text | None = None  # the saved block that it came from, which holds its secrets

    settings = RaySettings
    address_variables = ("RAY_AUTH_TOKEN_PATH",)
    shares_python = False
    quotes_jobs = True  # a failed job's message holds the end of its log
    keeps_variables = True
    # A job's files are in its log when it ends, so this only bridges a log that cannot be had.
    default_grace = 20.0

    @classmethod
    def fields_of_block(cls, block: BackendSettings) -> dict[str, object]:
        fields = super().fields_of_block(block)
        if saved_as := getattr(block, "_block_document_name", None):
            fields["block"] = saved_as
        return fields

    @classmethod
    def without_secrets(cls, item: Any, key: str) -> Any:
        return masked(item, key)

    def resolved(self, base: Path) -> "RayConfig":
        from prefect_sweep.backends.ray.credentials import resolve_config  # slow to import

        return resolve_config(self, base)

    @property
    def target_name(self) -> str:
        return "ray-tasks" if self.mode == "tasks" else "ray"

    @property
    def ends_with_driver(self) -> bool:
        return self.mode == "tasks"

    @property
    def why_not_detached(self) -> str | None:
        if self.mode == "tasks":
            return "--detach needs `mode: jobs`, since Ray's tasks end with their driver"
        return None

    @property
    def transfers_files(self) -> bool:
        return True

    @property
    def nodes_are_elsewhere(self) -> bool:
        return True

    @property
    def node_environment(self) -> str | None:
        return json.dumps(self.runtime_env, sort_keys=True) if self.runtime_env else None

    def complete_request(self, request: Request, container: str | None, priority: int) -> Request:
        options = {
            "runtime_env": self.runtime_env,
            "metadata": self.metadata,
            "resources": self.resources,
            "label_selector": self.label_selector,
        }
        stated = tuple((name, json.dumps(value)) for name, value in options.items() if value)
        return replace(request, options=stated)


CONFIG = RayConfig
