"""Keeps tokens that were given as values out of the parameters that Prefect records."""

from typing import Any, ParamSpec, TypeVar

from prefect import Flow

from prefect_sweep.backends.registry import without_secrets

P = ParamSpec("P")
R = TypeVar("R")


class MaskedFlow(Flow[P, R]):
    """A flow whose runs are recorded with `***` in place of their backend's secrets."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        serialized = super().serialize_parameters(parameters)
        return {name: without_secrets(value, name) for name, value in serialized.items()}

    def with_options(self, **options: Any) -> Flow[P, R]:
        # Prefect makes the copy a plain `Flow`, whatever the class of the original.
        return masking_parameters(super().with_options(**options))


def masking_parameters(flow: Flow[P, R]) -> Flow[P, R]:
    """Turns a flow into a `MaskedFlow`. Prefect's `@flow` has no way to choose the class."""
    flow.__class__ = MaskedFlow
    return flow
