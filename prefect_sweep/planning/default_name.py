"""Names a sweep that was given in Python without a `name`."""

import hashlib
import json
from collections.abc import Callable

from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.planning.pickling import Pickled
from prefect_sweep.store import Store, runs

# With the command, these keys say what a job does. Its parameters only say how many there are.
_WHAT_IT_DOES = {
    *("setup", "build", "validation", "env", "pass_env", "inputs", "container"),
    *("warmup", "repeat_as"),
}


def name_after_content(spec: Sweep, store: Callable[[], Store], pickled: Pickled | None) -> str:
    """A name like `sweep-1a2b3c4d`, from a digest of what the sweep's jobs do.

    Two sweeps that do different things get different names, or they would share one run.
    `pickled` is its function, if that is a callable.
    """
    command = spec.command or spec.function_name or ""
    other_keys = _other_keys(spec)
    if pickled:
        return _name(json.dumps([pickled.fingerprint, other_keys], sort_keys=True))
    after_command = _name(command)
    if not other_keys:
        return after_command
    # A store may hold this very sweep under the name of its command alone, from an earlier release.
    with store().read() as connection:
        stored = runs.latest(connection, runs.current_owner(), after_command)
    if stored and stored.is_readable and _other_keys(_as_written(stored.plan)) == other_keys:
        return after_command
    return _name(json.dumps([command, other_keys], sort_keys=True))


def _as_written(plan: StoredPlan) -> Sweep:
    """A spec with only those keys of the plan that say what its jobs do."""
    keys = plan.model_dump(mode="json", include={*_WHAT_IT_DOES, "command", "function"})
    return Sweep.model_validate(keys)


def _other_keys(spec: Sweep) -> dict[str, object]:
    """The keys besides the command that say what jobs do, where the spec sets them."""
    return spec.model_dump(mode="json", include=_WHAT_IT_DOES, exclude_defaults=True)


def _name(text: str) -> str:
    return "sweep-" + hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]
