"""The `report` command."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.wording import one_line
from prefect_sweep.store import runs

if TYPE_CHECKING:
    from prefect_sweep.report.charts.canvas import Chart, FileFormat


def report(
    sweep: str,
    /,
    *,
    output: Path | None = None,
    figures: Path | None = None,
    figure_format: Literal["svg", "pdf", "png"] | None = None,
    axes: str | None = None,
    run: int | None = None,
    owner: str | None = None,
    common: Common = DEFAULTS,
) -> None:
    """Write a sweep's report as one HTML file that works offline, or its charts as files.

    Args:
        sweep: The sweep's name.
        output: The HTML file to write. One that exists is replaced.
        figures: A directory to write each chart into, as a file for a paper.
        figure_format: The format of those files. The default is svg.
        axes: The heat map's two parameters, as ACROSS,DOWN.
        run: An earlier run's number.
        owner: Another user of a shared store.
    """
    if figure_format and not figures:
        raise UsageError("--figure-format needs a directory to write to; add --figures DIR")
    if not (output or figures):
        raise UsageError("say what to write: --output FILE, --figures DIR, or both")
    from prefect_sweep.report.charts.canvas import default_style  # Matplotlib is slow to import
    from prefect_sweep.report.html import page

    with common.start().read() as connection:
        found = runs.find(connection, owner or runs.current_owner(), sweep, run)
        contents = page.read(connection, found)
    now = time.time()
    with default_style():
        drawings = page.draw(contents, now, axes)
        if output:
            text = page.render(contents, drawings, now)
            with _writing(output, "--output"):
                output.write_text(text, encoding="utf-8", errors="backslashreplace")
            terminal.errors.print(f"{found.name}: wrote {one_line(output)}")
        if figures:
            names = _write_figures(drawings.charts, figures, figure_format or "svg")
            terminal.errors.print(f"{found.name}: wrote {', '.join(names)} in {one_line(figures)}")


def _write_figures(charts: Sequence["Chart"], directory: Path, form: "FileFormat") -> list[str]:
    """Writes a file for each chart and one with their captions, and returns the files' names."""
    files = {f"{chart.name}.{form}": chart.file(form) for chart in charts}
    captions = [f"{chart.name}.{form}: {chart.title}. {chart.note}\n" for chart in charts]
    files["captions.txt"] = "\n".join(captions).encode(errors="backslashreplace")
    with _writing(directory, "--figures"):
        directory.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (directory / name).write_bytes(data)
    return list(files)


@contextmanager
def _writing(path: Path, option: str) -> Iterator[None]:
    """Turns a failure to write the path that an option names into a UsageError."""
    try:
        yield
    except OSError as error:
        place = one_line(error.filename or path)
        raise UsageError(
            f"cannot write {place}: {error.strerror}; choose another {option}"
        ) from None
