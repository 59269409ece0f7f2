"""With `mode: tasks`, each attempt is a Prefect task that runs on one of Ray's workers."""

from typing import Any, cast

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Failed

from prefect_sweep.backends.ray import worker
from prefect_sweep.core.errors import SweepError


class EntrypointFailed(SweepError):
    """A job failed on a worker. It carries the log back, since the job's files are in that."""

    def __init__(self, message: str, log: str) -> None:
        super().__init__(message)
        self.log = log

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.log)


def _name(parameters: dict[str, Any]) -> str:
    return str(parameters["name"])


# Runs one attempt. It returns the log, or a Failed state that holds it.
@task(name="run_job", task_run_name=cast(Any, _name), cache_policy=NO_CACHE, persist_result=False)
def run_on_worker(name: str, order: Any, package: Any) -> object:
    import ray

    if isinstance(package, ray.ObjectRef):
        package = ray.get(package)
    status, log = worker.run(order, package)
    if status == 0:
        return log
    message = "The job failed; the flow run's summary says why."
    return Failed(message=message, data=EntrypointFailed(message, log))
