"""A job's request in Ray's terms, and the local files that a runtime environment names."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from prefect_sweep.backends.base import Rejected
from prefect_sweep.backends.ray.api import JobsApi, last_words
from prefect_sweep.core.jobs.request import Request


def needs(request: Request) -> dict[str, Any]:
    """Returns a request's resources under the names of Ray's remote options.

    It always asks for a CPU, since without one all jobs would run at once.
    """
    if (request.nodes or 1) > 1:
        raise Rejected(f"it asks for {request.nodes} nodes, and a Ray job has one")
    labels = stated(request, "label_selector")
    if request.gpu_model:
        labels = {"ray.io/accelerator-type": request.gpu_model.upper()} | labels
    asked = {
        "num_cpus": request.cores,
        "num_gpus": request.gpus,
        "memory": request.memory * 2**20 if request.memory else None,
        "resources": stated(request, "resources"),
        "label_selector": labels,
    }
    return {name: value for name, value in asked.items() if value}


def stated(request: Request, name: str) -> dict[str, Any]:
    """Returns one of the mappings that `RayConfig.complete_request` has put in a request."""
    return dict(json.loads(dict(request.options).get(name, "{}")))


def prepared(api: JobsApi, environment: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a runtime environment that is checked, and whose local files are uploaded.

    Ray's client does that, since it knows Ray's rules on what to leave out. For variables alone it
    is not imported. Raises Rejected if it fails.
    """
    variables = environment.get("env_vars", {})
    plain = isinstance(variables, dict) and all(isinstance(v, str) for v in variables.values())
    if plain and environment.keys() <= {"env_vars"}:
        return dict(environment)
    from ray.dashboard.modules.dashboard_sdk import SubmissionClient
    from ray.runtime_env import RuntimeEnv

    logging.getLogger("ray").setLevel(logging.WARNING)
    logging.getLogger(SubmissionClient.__module__).setLevel(logging.WARNING)
    copy = dict(environment)
    try:
        # With this header given, the client looks for no token of its own.
        headers = {"authorization": ""} | api.headers
        client = SubmissionClient(api.address, headers=headers, verify=api.verify)
        client._upload_working_dir_if_needed(copy)
        client._upload_py_modules_if_needed(copy)
        return dict(RuntimeEnv(**copy).to_dict())
    except Exception as error:
        raise Rejected(f"its runtime environment: {last_words(str(error))}") from None
