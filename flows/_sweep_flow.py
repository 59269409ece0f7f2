"""The class of `run_sweep`: a flow that masks secrets in its parameters, and can be awaited."""

import sys
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from prefect import Flow

from prefect_sweep.backends.registry import without_secrets
from prefect_sweep.flows._awaiting import in_thread, is_awaited, next_subflow, warn_if_blocking

P = ParamSpec("P")
R = TypeVar("R")


class SweepFlow(Flow[P, R]):
    """A flow whose runs are recorded with `***` in place of their backend's secrets."""

    if not TYPE_CHECKING:  # type checkers keep Prefect's own signatures

        def __call__(self, *args, **kwargs):
            if is_awaited(sys._getframe(1)):
                return self.aio(*args, **kwargs)
            warn_if_blocking()
            return super().__call__(*args, **kwargs)

    async def aio(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Runs the flow without blocking the event loop.

        Example:
            ```python
            stencil, kernels = await asyncio.gather(
                run_sweep.aio("stencil.yaml"), run_sweep.aio("kernels.yaml")
            )
            ```
        """
        context = next_subflow(self)

        def call() -> R:
            with context:
                return self(*args, **kwargs)

        return await in_thread(call)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        serialized = super().serialize_parameters(parameters)
        return {name: without_secrets(value, name) for name, value in serialized.items()}

    def with_options(self, **options: Any) -> "SweepFlow[P, R]":
        # Prefect makes the copy a plain `Flow`, whatever the class of the original.
        return as_sweep_flow(super().with_options(**options))


def as_sweep_flow(flow: Flow[P, R]) -> SweepFlow[P, R]:
    """Turns a flow into a `SweepFlow`. Prefect's `@flow` has no way to choose the class."""
    flow.__class__ = SweepFlow
    assert isinstance(flow, SweepFlow)
    return flow
