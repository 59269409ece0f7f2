"""`job_options`, which gives some calls of an executor or a task runner their own resources."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.spec.document import Document
from prefect_sweep.core.spec.resources import Resources

_resources: ContextVar[Mapping[str, Any]] = ContextVar("resources", default=MappingProxyType({}))


@contextmanager
def job_options(*, resources: Mapping[str, Any]) -> Iterator[None]:
    """Sets the resources of the tasks and calls that are submitted inside the block.

    Args:
        resources: Keys of a spec's `resources`. Each replaces the same key of the task runner, the
            executor or an outer block. Their other keys still apply.

    Example:
        ```python
        from prefect_sweep import SweepExecutor, job_options

        with SweepExecutor("local") as executor, job_options(resources={"memory": "1GB"}):
            print(executor.submit(sum, [1, 2]).result())
        ```
    """
    with Document("job_options").locating():
        if not isinstance(resources, Mapping):
            raise SpecIssue("must be a mapping, such as {'gpus': 1}", ("resources",))
        Resources.model_validate(dict(resources))
    reset = _resources.set({**_resources.get(), **resources})
    try:
        yield
    finally:
        _resources.reset(reset)


def current_resources() -> Mapping[str, Any]:
    """What the blocks of `job_options` around the caller have set."""
    return _resources.get()
