"""Runs a sweep as a Prefect flow, if there is a Prefect server to show it."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from loguru import logger

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.results import SweepFailed


def _may_be_configured() -> bool:
    """Whether importing Prefect to ask it is worth the second that it takes."""
    if os.environ.get("PREFECT_API_URL"):
        return True
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    profiles = os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml"
    for path in (profiles, ".env", "prefect.toml", "pyproject.toml"):
        with suppress(OSError):
            text = Path(path).read_text(errors="replace")
            if re.search(r"PREFECT_API_URL|tool\.prefect|^\[api\]|^api\b", text, re.MULTILINE):
                return True
    return False


def is_available() -> bool:
    if _may_be_configured():
        from prefect.settings import get_current_settings

        if get_current_settings().api.url:
            return _answers()
    logger.info(
        "No Prefect API is set. To follow sweeps in its UI, run `prefect server start` "
        "and set PREFECT_API_URL."
    )
    return False


def _answers() -> bool:
    from prefect import get_client

    # Prefect prints several lines for each task. They still reach the UI's logs.
    for name in ("", "prefect", "prefect.flow_runs", "prefect.task_runs"):
        for handler in logging.getLogger(name).handlers:
            if isinstance(handler, logging.StreamHandler):
                handler.setLevel(logging.CRITICAL + 1)
    try:
        with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
            client.hello().raise_for_status()
    except Exception as error:
        logger.warning(
            "The Prefect API does not answer ({}), so this run will not show in its UI.",
            type(error).__name__,
        )
        return False
    return True


def run_flow(
    spec: Path, backend: str | None, overrides: Sequence[str], fresh: bool, store: str | None
) -> bool:
    """Whether the flow saw the sweep through. If Prefect failed us, the caller must do that."""
    from prefect.exceptions import CancelledRun

    from prefect_sweep.flows import run_sweep

    try:
        run_sweep(str(spec), backend, list(overrides), fresh, store)
    except (SweepFailed, CancelledRun):
        return True
    except SweepError:
        raise
    except Exception as error:
        logger.warning(
            "Prefect could not record the flow run ({}: {}). The sweep does not depend on it.",
            type(error).__name__,
            str(error).partition("\n")[0][:200],
        )
        return False
    return True
