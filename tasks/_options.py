"""Makes Prefect's task options mean on `run_job` what they mean on any other task.

`run_job` has defaults that suit a task whose job the store looks after. They would defeat some
options, so each default gives way when the user sets what it concerns:

| The user sets | Without that | With it |
|---|---|---|
| `retries` | The store retries by the spec, and the task's retries mirror that | Prefect retries |
| A cache's policy or key | No cache, since the store knows what is done | Prefect's cache on top |
| That, or where results go | No result is persisted | It is |
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State as TaskState
from prefect.context import TaskRunContext
from prefect.logging import get_run_logger
from prefect.utilities.annotations import NotSet

from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import JobFailed
from prefect_sweep.tasks._following import has_another_attempt, task_context

P = ParamSpec("P")
R = TypeVar("R")

_HOW_TO_RETRY = ("retry_delay_seconds", "retry_jitter_factor", "retry_condition_fn")
_CACHE_KEYS = {"cache_policy", "cache_key_fn", "result_storage_key"}
_PERSISTING = {*_CACHE_KEYS, "result_storage", "result_serializer"}
_RUNS_ONCE = "does not run a job again that has succeeded. Ask for another `repeat`."
# The options that cannot do all that they do for other tasks.
_SHORTCOMINGS = {
    "refresh_cache": _RUNS_ONCE,
    "cache_expiration": _RUNS_ONCE,
    "log_prints": "changes nothing. The log has the end of the job's output, and "
    "`prefect-sweep logs` all of it.",
}
_NEEDS_RETRIES = "has no effect without `retries`. Set that too, or use the spec's `retries`."


def with_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that Prefect gets, for those that the user has given."""
    options = dict(given)
    if "retries" in given:
        options["retry_condition_fn"] = partial(_may_retry, given.get("retry_condition_fn"))
    else:
        options.update(
            retries=0,  # until the spec is read
            retry_delay_seconds=0,
            retry_jitter_factor=None,
            retry_condition_fn=has_another_attempt,
        )
    if _CACHE_KEYS.isdisjoint(given):
        options["cache_policy"] = NO_CACHE
    if _PERSISTING.isdisjoint(given):
        options.setdefault("persist_result", False)
    return options


def warnings_about(given: Mapping[str, Any]) -> list[str]:
    """A warning for each of these options that cannot work."""
    reasons = dict(_SHORTCOMINGS)
    if "retries" not in given:
        reasons |= dict.fromkeys(_HOW_TO_RETRY, _NEEDS_RETRIES)
    return [f"On run_job, `{name}` {why}" for name, why in reasons.items() if given.get(name)]


def _may_retry(
    condition: Callable[..., Any] | None, task: object, run: object, state: TaskState[Any]
) -> Any:
    """Asks the user's condition, if there is one. A retry must not undo a cancel, though."""
    if isinstance(state.data, JobFailed) and state.data.job.state is State.CANCELLED:
        return False
    return condition(task, run, state) if condition else True


class JobTask(Task[P, R]):
    """A task that remembers which options it was given, and whose runs differ in `retries`."""

    def __init__(self, fn: Callable[P, R], **given: Any) -> None:
        super().__init__(fn, **with_defaults(given))
        self._given = given
        self._warned: set[object] = set()  # the ids of flow runs

    def with_options(self, **options: Any) -> "JobTask[P, R]":
        # Hooks can also be added by decorators, and so are taken as they are now.
        given = self._given | {
            "on_completion": list(self.on_completion_hooks),
            "on_failure": list(self.on_failure_hooks),
            "on_running": list(self.on_running_hooks),
            "on_commit": list(self.on_commit_hooks),
            "on_rollback": list(self.on_rollback_hooks),
        }
        for name, value in options.items():
            if value is not None and value is not NotSet:
                given[name] = value
        return JobTask(self.fn, **given)

    @property
    def retries(self) -> int:
        """Inside one of its runs, that run's own number. Mapped runs can have different specs."""
        context = TaskRunContext.get()
        if context and context.task is self and context.task_run.empirical_policy:
            return context.task_run.empirical_policy.retries or 0
        return self._retries

    @retries.setter
    def retries(self, retries: int) -> None:
        self._retries = retries

    @property
    def retries_itself(self) -> bool:
        """Whether the user has set `retries`, which then replaces the spec's."""
        return "retries" in self._given

    def take_retries_of_spec(self, retries: int) -> None:
        """Gives the current run of this task so many retries."""
        policy = task_context().task_run.empirical_policy
        assert policy, "the engine gives every task run one"
        policy.retries = retries

    def warn_of_options(self) -> None:
        """Logs which of its options cannot work, once in each flow run."""
        flow_run = task_context().task_run.flow_run_id
        if flow_run not in self._warned:
            self._warned.add(flow_run)
            for warning in warnings_about(self._given):
                get_run_logger().warning("%s", warning)
