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
    if not _may_be_configured():
        return False
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def is_available() -> bool:
    if not is_configured():
        logger.info("No Prefect API is set. {}.", HOW)
        return False
    if why := silence():
        logger.warning(
            "The Prefect API does not answer ({}), so this run will not show in its UI.", why
        )
    return not why


def _quieten_prefect() -> None:
    """It prints several lines for each task, and more for each call that fails.

    The lines about tasks still reach the UI's logs.
    """
    import prefect.main  # noqa: F401 - sets up the handlers, and would undo this if it came later

    logging.raiseExceptions = False
    loggers = (logging.root, *logging.root.manager.loggerDict.values())
    for handler in (h for each in loggers for h in getattr(each, "handlers", ())):
        if isinstance(handler, logging.StreamHandler):
            handler.setLevel(logging.CRITICAL + 1)


@contextmanager
def _few_retries() -> Iterator[None]:
    """By default each call to a server that has gone is retried for a minute."""
    from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    with temporary_settings(set_defaults={PREFECT_CLIENT_MAX_RETRIES: 2}):
        yield


def silence() -> str | None:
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
    """Whether the flow saw the sweep through. If Prefect failed us, the caller must do that."""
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
    return isinstance(error, KeyboardInterrupt) or bool(error and _interrupted(error.__context__))


def exit_with(status: int) -> NoReturn:
    if _abandoned:
        # At a normal exit Prefect would offer every unsent event again, for seconds each.
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
