"""The `report` command."""

import time
from pathlib import Path

from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.wording import one_line
from prefect_sweep.store import runs


def report(
    sweep: str,
    /,
    *,
    output: Path,
    run: int | None = None,
    owner: str | None = None,
    common: Common = DEFAULTS,
) -> None:
    """Write a sweep's results, charts and failures to one HTML file that works offline.

    Args:
        sweep: The sweep's name.
        output: The file to write. One that exists is replaced.
        run: An earlier run's number.
        owner: Another user of a shared store.
    """
    from prefect_sweep.report.html import page  # Matplotlib is slow to import

    with common.start().read() as connection:
        found = runs.find(connection, owner or runs.current_owner(), sweep, run)
        contents = page.read(connection, found)
    text = page.render(contents, time.time())
    try:
        output.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(
            f"cannot write {one_line(output)}: {error.strerror}; choose another --output"
        ) from None
    terminal.errors.print(f"{found.name}: wrote {one_line(output)}")
