"""A job's request in Ray's terms, and the local files that a runtime environment names."""

import json
import logging
from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

from prefect_sweep.backends.base import Rejected, Unsent
from prefect_sweep.backends.ray.api import JobsApi
from prefect_sweep.backends.ray.replies import last_words
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.request import Request


def needs(request: Request) -> dict[str, Any]:
    """Returns a request's resources under the names of Ray's remote options.

    It always asks for a CPU, since without one all jobs would run at once.
    """
    if (request.nodes or 1) > 1:
        raise Rejected(f"it asks for {request.nodes} nodes, and a Ray job has one")
    labels = stated(request, "label_selector")
    if request.gpu_model:
        labels = {"ray.io/accelerator-type": _accelerator_selector(request.gpu_model)} | labels
    asked = {
        "num_cpus": request.cores,
        "num_gpus": request.gpus,
        "memory": request.memory * 2**20 if request.memory else None,
        "resources": stated(request, "resources"),
        "label_selector": labels,
    }
    return {name: value for name, value in asked.items() if value}


@cache
def _accelerator_selector(model: str) -> str:
    """Returns the selector for nodes with a GPU of this model, whose case may differ from Ray's.

    Labels are compared exactly. A model that Ray does not list gets its name from the driver, which
    writes most in capitals.
    """
    from ray.util import accelerators

    for name in vars(accelerators.accelerators).values():
        if isinstance(name, str) and name.lower() == model.lower():
            return name
    return model if model == model.upper() else f"in({model},{model.upper()})"


def stated(request: Request, name: str) -> dict[str, Any]:
    """Returns one of the mappings that `RayConfig.complete_request` has put in a request."""
    return dict(json.loads(dict(request.options).get(name, "{}")))


def prepared(api: JobsApi, environment: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a runtime environment that is checked, and whose local files are uploaded.

    Ray's client does that, since it knows Ray's rules on what to leave out. For variables alone it
    is not imported. Raises Rejected if Ray finds it invalid, and otherwise what `api` raises.
    """
    variables = environment.get("env_vars", {})
    plain = isinstance(variables, dict) and all(isinstance(v, str) for v in variables.values())
    if plain and environment.keys() <= {"env_vars"}:
        return dict(environment)
    from ray.dashboard.modules.dashboard_sdk import SubmissionClient
    from ray.runtime_env import RuntimeEnv

    logging.getLogger("ray").setLevel(logging.WARNING)
    logging.getLogger(SubmissionClient.__module__).setLevel(logging.WARNING)

    class Uploader(SubmissionClient):
        """Ray's client, with ours for its two requests. So credentials and errors are as ever."""

        def _package_exists(self, package_uri: str) -> bool:
            return api.has_package(package_uri.rpartition("/")[2])

        def _do_request(self, method: str, endpoint: str, **request: Any) -> Any:
            api.upload(endpoint.rpartition("/")[2], request["data"])
            return SimpleNamespace(status_code=200)

    copy = dict(environment)
    try:
        # With this header given, the client looks for no token of its own.
        client = Uploader(api.address, headers={"authorization": ""})
        client._upload_working_dir_if_needed(copy)
        client._upload_py_modules_if_needed(copy)
        return dict(RuntimeEnv(**copy).to_dict())
    except Exception as error:
        # Ray wraps some errors of an upload in one of its own.
        cause = error.__cause__ or error
        if isinstance(cause, SweepError):
            raise cause from None
        kind = Rejected if isinstance(cause, ValueError | TypeError) else Unsent
        raise kind(f"its runtime environment: {last_words(str(error))}") from None
