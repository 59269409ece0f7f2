"""With `mode: tasks`, each attempt is a Prefect task that runs on one of Ray's workers.

Prefect's engine then stands between Ray and the job, and raises if its API does not answer, before
the job or after it. The job must not suffer from that. So the Ray task returns the job's own result
and not the engine's state, and runs the job itself if the engine has not.
"""

import time
from concurrent.futures import Future
from typing import Any, cast

import ray
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Failed
from prefect_ray.task_runners import RayTaskRunner

from prefect_sweep.backends.ray import worker
from prefect_sweep.backends.ray.replies import last_words

_RETRY_SECONDS = 5


class Attempt:
    """One attempt of a job, which runs once however often its result is asked for."""

    def __init__(self, order: worker.Order, package: Any, patience: float | None) -> None:
        """`package` is Ray's reference to it.

        `patience` is how many seconds the job waits for Prefect, which alone can keep a tag's
        concurrency limit. Without a limit it is None, and the job does not wait.
        """
        self._order, self._package, self.patience = order, package, patience
        self._result: Future[worker.Result] | None = None

    @property
    def has_run(self) -> bool:
        return self._result is not None

    def result(self) -> worker.Result:
        if self._result is None:
            self._result = Future()
            try:
                self._result.set_result(worker.run(self._order, ray.get(self._package)))
            except BaseException as error:
                self._result.set_exception(error)
        return self._result.result()


def _name(parameters: dict[str, Any]) -> str:
    return str(parameters["name"])


@task(name="run_job", task_run_name=cast(Any, _name), cache_policy=NO_CACHE, persist_result=False)
def run_on_worker(name: str, attempt: Any) -> object:
    if attempt.result().status == 0:
        return None
    return Failed(message="The job failed; the flow run's summary says why.")


class AttemptRunner(RayTaskRunner[Any]):  # type: ignore[misc]
    """Submits `run_on_worker`. A future's `wrapped_future` gives the attempt's `worker.Result`."""

    @staticmethod
    def _run_prefect_task(*upstream: Any, **call: Any) -> worker.Result:
        """The body of the Ray task."""
        attempt: Attempt = call["parameters"]["attempt"]
        began = time.monotonic()
        while True:
            try:
                RayTaskRunner._run_prefect_task(*upstream, **call)
            except Exception as error:
                if attempt.has_run or attempt.patience is None:
                    return attempt.result()._replace(warning=_unrecorded(error))
                if time.monotonic() - began > attempt.patience:
                    raise
                time.sleep(_RETRY_SECONDS)
            else:
                return attempt.result()


def _unrecorded(error: Exception) -> str:
    why = last_words(str(error).partition("\n")[0]) or type(error).__name__
    return f"Prefect failed on one of Ray's workers, so it may lack some tasks. Jobs go on. {why}"
