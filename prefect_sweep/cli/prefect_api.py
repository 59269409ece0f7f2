"""Runs a sweep as a Prefect flow, if there is a Prefect server to show it."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from loguru import logger

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.results import SweepFailed

HOW = "To follow sweeps in its UI, run `prefect server start` and set PREFECT_API_URL"
# Set once Prefect has failed in the middle of a flow run; see `exit_with`.
_abandoned = False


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


def is_configured() -> bool:
    """Whether Prefect's settings name an API."""
    if not _may_be_configured():
        return False
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def is_available() -> bool:
    """Whether an API is set and answers. If not, it logs why the run will not show in the UI."""
    if not is_configured():
        logger.info("No Prefect API is set. {}.", HOW)
        return False
    if why := why_unreachable():
        logger.warning(
            "The Prefect API does not answer ({}), so this run will not show in its UI.", why
        )
        return False
    return True


def _quieten_prefect() -> None:
    """Keeps Prefect's logs off the terminal. The lines about tasks still reach the UI.

    It prints several lines for each task, and more for each call that fails.
    """
    import prefect.main  # noqa: F401 - sets up the handlers, and would undo this if it came later

    logging.raiseExceptions = False
    for log in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in getattr(log, "handlers", ()):  # a placeholder for a logger has none
            if isinstance(handler, logging.StreamHandler):
                handler.setLevel(logging.CRITICAL + 1)


@contextmanager
def _few_retries() -> Iterator[None]:
    """Has Prefect retry a call only twice, and not for a minute, if its server has gone."""
    from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    with temporary_settings(set_defaults={PREFECT_CLIENT_MAX_RETRIES: 2}):
        yield


def why_unreachable() -> str | None:
    """Why the API does not answer, if it does not."""
    from prefect import get_client

    _quieten_prefect()
    try:
        with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
            client.hello().raise_for_status()
    except Exception as error:
        return type(error).__name__
    return None


def run_flow(
    spec: Path, backend: str | None, overrides: Sequence[str], fresh: bool, store: str | None
) -> bool:
    """Runs the `run_sweep` flow. Returns whether it saw the sweep to its end, good or bad.

    False means that Prefect failed, and the caller must finish the sweep without it.
    """
    from prefect.exceptions import CancelledRun

    from prefect_sweep.flows import run_sweep

    try:
        with _few_retries():
            run_sweep(str(spec), backend, list(overrides), fresh, store)
    except (SweepFailed, CancelledRun):
        return True
    except SweepError:
        raise
    except Exception as error:
        global _abandoned
        _abandoned = True
        if _interrupted(error):
            raise KeyboardInterrupt from None
        logger.bind(once="prefect").warning(
            "Prefect could not record the flow run ({}: {}). The sweep does not depend on it.",
            type(error).__name__,
            str(error).partition("\n")[0][:200],
        )
        return False
    return True


def _interrupted(error: BaseException | None) -> bool:
    """Whether Prefect failed while it was reporting a Ctrl-C."""
    if error is None:
        return False
    return isinstance(error, KeyboardInterrupt) or _interrupted(error.__context__)


def exit_with(status: int) -> NoReturn:
    """Ends the process; without Python's exit handlers if Prefect has failed."""
    if _abandoned:
        # At a normal exit Prefect would offer every unsent event again, for seconds each.
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
