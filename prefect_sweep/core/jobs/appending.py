"""Which specs can be appended to a run, and what the run's plan becomes.

An appending call leaves the run's jobs as they are. Each of those keeps the recipe and the request
that it was added with, so the keys behind those may differ from call to call. But a run has only
one plan, by which the files of all its jobs are read and their results compared. Those keys must
stay the same, or they would change jobs that the call has not named.
"""

from prefect_sweep.core.points.space import KEPT
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.core.stored_plan import StoredPlan

# The keys that a run has once, for the jobs of all its calls.
_OF_THE_RUN = (
    *("metrics", "regions", "outputs", "pass_env", "keep", "checkpoint", "job_folders"),
    *("compare", "baseline", "match_baseline", "across", "scaling", "exclusive"),
)


def why_not_appendable(plan: StoredPlan) -> str | None:
    """Why no run with this plan takes appended points, or None if it does."""
    if plan.search:
        return "a search chooses its own points"
    if plan.adaptive:
        return "adaptive `repeats` are chosen by comparing all points of a run"
    return None


def why_not_appendable_to(old: StoredPlan, new: StoredPlan) -> str | None:
    """Why the points of `new` cannot join a run whose plan is `old`, or None if they can."""
    if why := why_not_appendable(old):
        return why
    if old.parameters.keys() != new.parameters.keys():
        return f"its points have {_names(old)}, and the new ones have {_names(new)}"
    differing = [f"`{key}`" for key in _OF_THE_RUN if getattr(old, key) != getattr(new, key)]
    if _secrets(old) != _secrets(new):
        differing.append("the secrets in `env`")
    if bool(old.function) != bool(new.function):
        differing.append("`function`")
    if old.backend.node_environment != new.backend.node_environment:
        differing.append("`backend.runtime_env`")
    if differing:
        return f"the spec differs in {', '.join(differing)}, which all jobs of a run share"
    return None


def joined(old: StoredPlan, new: StoredPlan) -> StoredPlan:
    """The plan of a run after an append: `new`, with the values of both and the old priority."""
    parameters = {}
    for name, values in old.parameters.items():
        both = list(dict.fromkeys([*values, *new.parameters[name]]))
        parameters[name] = both[: max(KEPT, len(values))]
    return new.model_copy(update={"parameters": parameters, "priority": old.priority})


def _names(plan: StoredPlan) -> str:
    return ", ".join(f"`{name}`" for name in plan.parameters) or "no parameters"


def _secrets(plan: StoredPlan) -> dict[str, Secret]:
    return {name: value for name, value in plan.env.items() if isinstance(value, Secret)}
