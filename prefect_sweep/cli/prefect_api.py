"""Runs a sweep as a Prefect flow, if there is a Prefect server to show it."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from loguru import logger

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.results import SweepFailed

if TYPE_CHECKING:
    from httpx import Response

HOW = "To follow sweeps in its UI, run `prefect server start` and set PREFECT_API_URL"
# Set once Prefect has failed in the middle of a flow run; see `exit_with`.
_abandoned = False
# How often one request waits for a rate limit, before that counts as a failure.
_MOST_WAITS = 10


class Trouble(NamedTuple):
    """Why the API cannot be used."""

    what: str  # follows "the API"
    advice: str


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
    if trouble := find_trouble():
        logger.warning("The Prefect API {}, so this run will not show in its UI. {}.", *trouble)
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
def _our_retries() -> Iterator[None]:
    """Has Prefect wait out a rate limit, but not go on for a minute if its server has gone."""
    from prefect.client.base import ServerType, determine_server_type
    from prefect.context import SyncClientContext
    from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    # Logs go through a client of their own, which on Cloud needs Prefect's usual retries.
    is_cloud = determine_server_type() is ServerType.CLOUD
    with (
        temporary_settings(set_defaults={} if is_cloud else {PREFECT_CLIENT_MAX_RETRIES: 2}),
        SyncClientContext.get_or_create() as context,
    ):
        context.client._client.event_hooks["response"].append(_excuse_rate_limit)
        yield


def _excuse_rate_limit(response: "Response") -> None:
    """Keeps a 429 from using up a retry.

    Prefect has one count for all failures, and leaves out only replies with this header. It still
    waits for as long as their Retry-After says.
    """
    waits = response.request.extensions.get("rate_limit_waits", 0)
    if response.status_code == 429 and waits < _MOST_WAITS:
        response.request.extensions["rate_limit_waits"] = waits + 1
        response.headers["Prefect-Maintenance"] = "true"


def find_trouble() -> Trouble | None:
    """Tries the API."""
    from prefect import get_client

    from prefect_sweep.blocks._api_errors import credentials_advice, name_of_error

    _quieten_prefect()
    try:
        with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
            client.hello().raise_for_status()
    except Exception as error:
        if advice := credentials_advice(error):
            return Trouble(f"refuses the credentials ({name_of_error(error)})", advice)
        advice = "Start the server, or correct PREFECT_API_URL"
        return Trouble(f"does not answer ({name_of_error(error)})", advice)
    return None


def run_flow(
    spec: Path,
    backend: str | None,
    overrides: Sequence[str],
    fresh: bool,
    store: str | None,
    append: bool,
) -> bool:
    """Runs the `run_sweep` flow. Returns whether it saw the sweep to its end, good or bad.

    False means that Prefect failed, and the caller must finish the sweep without it.
    """
    from prefect.exceptions import CancelledRun

    from prefect_sweep.blocks._api_errors import credentials_advice
    from prefect_sweep.flows import run_sweep

    try:
        with _our_retries():
            run_sweep(str(spec), backend, list(overrides), fresh, store, append)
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
            credentials_advice(error) or str(error).partition("\n")[0][:200],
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
