"""Decides which jobs share one build. node/scripts/building.sh is the node's side of it.

A build is the same for two jobs if all that it can see is: its text, `setup`, `env`, the inputs,
the container, and the kind of node. The command is none of that.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.placeholders.render import names_in
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import show

if TYPE_CHECKING:
    from prefect_sweep.core.points.expansion import Recipe

# With one of these, a build may differ from one job to the next, or stay on its node.
_OWN_TO_A_JOB = re.compile(r"SWEEP_\w*|RANDOM|TMPDIR|mktemp")
# With one of these, it may depend on what its job has asked for.
_READS_REQUEST = re.compile(r"SLURM_|CONDOR|\$\{?OMP_|\bnproc\b")


def build_key(spec: Sweep | StoredPlan, recipe: "Recipe", request: Request) -> str | None:
    """The name under which jobs share this recipe's build, or None if each makes its own."""
    if not (recipe.build and spec.reuse_build):
        return None
    if spec.first_repeats == 1 and not _unseen_parameters(spec):
        return None  # no other job would take it
    texts = json.dumps([recipe.setup, recipe.build, recipe.env], sort_keys=True)
    if _OWN_TO_A_JOB.search(texts) or spec.repeat_as in _names_in(_templates(spec)):
        return None
    seen = [recipe.inputs, recipe.own_inputs, recipe.container, recipe.python, recipe.package]
    node = [request.gpu_model, bool(request.gpus), request.options]
    if _READS_REQUEST.search(texts):
        node.append(request.encode())
    # No digest covers what a link or a URL leads to, so an edit of the command builds anew.
    edition = spec.command if recipe.links or recipe.urls else None
    return hashlib.sha256(json.dumps([texts, seen, node, edition]).encode()).hexdigest()[:16]


def why_built_again(
    spec: Sweep | StoredPlan, transfers_files: bool, has_own_inputs: bool
) -> str | None:
    """Says why jobs whose `build` reads the same will not all share one, if they will not."""
    if not (spec.build and spec.reuse_build):
        return None
    in_text = _names_in([*spec.setup, spec.build])
    others = {*spec.varied, *spec.searched} - in_text
    if spec.repeat_as in in_text or (spec.first_repeats == 1 and not others):
        return None
    if transfers_files:
        return "each job makes its own build, since the nodes share no file system"
    if word := _OWN_TO_A_JOB.search("\n".join([*_templates(spec), *spec.env])):
        return f"each job makes its own build, since `build`, `setup` or `env` names {word[0]}"
    if names := _names_in(_variables(spec)) & {*others, spec.repeat_as or ""}:
        return (
            f"the build is made for each value of {', '.join(sorted(names))}, since it sees `env`. "
            "If only the command needs such a variable, set it there"
        )
    if others and has_own_inputs:
        return "only points with the same inputs share a build"
    return _why_by_request(spec, others)


def _why_by_request(spec: Sweep | StoredPlan, others: set[str]) -> str | None:
    """`others` are the parameters that vary, and that the build's text does not name."""
    asked = [spec.resources.gpus]
    if not isinstance(spec.backend, str):
        asked += spec.backend.option_templates().values()
    if _READS_REQUEST.search("\n".join(_templates(spec))):
        asked += spec.resources.model_dump().values()
    if names := _names_in(text for text in asked if text) & others:
        return (
            f"the build is made for each value of {', '.join(sorted(names))}, "
            "since it may depend on what its job asks of the scheduler"
        )
    return None


def _unseen_parameters(spec: Sweep | StoredPlan) -> set[str]:
    """The parameters in which two points can differ while their builds read the same.

    An expression may give the same text for two values, so only a bare name counts as seen.
    """
    always_filled = [text for text in _templates(spec) if "{%" not in text]
    seen = re.findall(r"\{\{\s*(\w+)\s*\}\}", "\n".join(always_filled))
    return {*spec.varied, *spec.searched} - set(seen)


def _templates(spec: Sweep | StoredPlan) -> list[str]:
    return [*spec.setup, spec.build or "", *_variables(spec)]


def _variables(spec: Sweep | StoredPlan) -> list[str]:
    return [show(value) for value in spec.env.values() if not isinstance(value, Secret)]


def _names_in(templates: Iterable[str]) -> set[str]:
    return {name for template in templates for name in names_in(template)}
