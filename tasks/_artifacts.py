"""What a sweep shows in Prefect's UI. Failing to publish it never fails the sweep."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from uuid import UUID

from loguru import logger
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from prefect_sweep.blocks._api_errors import describe_error
from prefect_sweep.core.jobs.lifecycle import ENDED, State
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.wording import describe_states, one_line
from prefect_sweep.report.changes import alert
from prefect_sweep.report.findings import answer
from prefect_sweep.report.table import results_table

# The UI draws every row of a table at once.
MOST_ROWS = 1000


def _key(sweep: str, kind: str) -> str:
    """The key of a sweep's artifact. Prefect takes only lower-case letters, digits and dashes."""
    return f"{re.sub('[^a-z0-9]+', '-', sweep.lower()).strip('-') or 'sweep'}-{kind}"


def _escaped(text: str) -> str:
    """Escapes what Markdown would take for markup, since the UI reads descriptions as that."""
    return re.sub(r"[\\`*\[\]<>&~|#!]|(?<![^\W_])_|_(?![^\W_])", lambda m: f"&#{ord(m[0])};", text)


@contextmanager
def publishing(sweep: str, what: str) -> Iterator[None]:
    """Turns any error of the block into a warning that Prefect did not take `what`."""
    try:
        yield
    except Exception as error:
        logger.bind(sweep=sweep, once="prefect").warning(
            "Prefect did not take the {} ({}). Jobs and results do not depend on it.",
            what,
            describe_error(error),
        )


class ProgressArtifact:
    """The progress bar of one sweep in Prefect's UI."""

    def __init__(self, sweep: str) -> None:
        self._sweep = sweep
        self._id: UUID | None = None
        self._shown: dict[State, int] | None = None
        self._working = True

    def show(self, counts: dict[State, int]) -> None:
        """Creates or updates the bar, unless these counts are shown already."""
        total = sum(counts.values())
        if counts == self._shown or not total or not self._working:
            return
        percent = round(100 * sum(counts[state] for state in ENDED) / total, 1)
        description = _escaped(f"{self._sweep}: {describe_states(counts)}")
        self._working = False  # after one failure, and its warning, it is left alone
        with publishing(self._sweep, "progress"):
            if self._id is None:
                key = _key(self._sweep, "progress")
                self._id = create_progress_artifact(percent, key, description, _sync=True)  # type: ignore[call-arg, assignment]
            else:
                update_progress_artifact(self._id, percent, description, _sync=True)  # type: ignore[call-arg]
            self._shown = counts
            self._working = True


def publish_results(
    plan: StoredPlan, result: SweepResult, headline: str, problems: Sequence[str]
) -> None:
    """Publishes the table of results, any failures and, if there is one, the answer.

    A regression comes first in the description of each.
    """
    sweep = result.name
    if result.regressions:
        headline = f"{alert(plan, result)[0]} {headline}"
    table = results_table(plan, result)
    # A parameter may be named like one of our columns, and keys must differ.
    headings = [
        heading + "\N{NO-BREAK SPACE}" * table.headings[:index].count(heading)
        for index, heading in enumerate(table.headings)
    ]
    rows = [dict(zip(headings, row, strict=True)) for row in table.rows[:MOST_ROWS]]
    cut = f" These are the first {MOST_ROWS:,} points." if len(table.rows) > MOST_ROWS else ""
    description = _escaped(f"{headline}. {table.caption}{cut}")
    with publishing(sweep, "results"):
        create_table_artifact(rows, _key(sweep, "results"), description, _sync=True)  # type: ignore[call-arg]
        if problems:
            # Indented, it is a code block that no text inside can close.
            block = "\n".join(
                f"    {line}" for line in "\n".join([headline, *problems]).split("\n")
            )
            create_markdown_artifact(block, _key(sweep, "failures"), _escaped(headline), _sync=True)  # type: ignore[call-arg]
    if result.winners or result.regressions:
        _publish_answer(plan, result, headline)


def _publish_answer(plan: StoredPlan, result: SweepResult, headline: str) -> None:
    """Publishes what the sweep has found, with its cautions, and a chart that ranks the points."""
    sweep = result.name
    lines = []
    if result.regressions:
        first, *rest = (_escaped(line.strip()) for line in alert(plan, result))
        lines = [f"**{first}**", "\n".join(f"- {line}" for line in rest)]
    lines += [_escaped(line) for line in answer(plan, result)]
    lines += [f"**Caution:** {_escaped(one_line(warning))}" for warning in result.warnings]
    text = "\n\n".join(lines)
    with publishing(sweep, "summary"):
        create_markdown_artifact(text, _key(sweep, "summary"), _escaped(headline), _sync=True)  # type: ignore[call-arg]
    with publishing(sweep, "chart"):
        # Matplotlib is slow to import.
        from prefect_sweep.report.charts.comparisons import main_chart

        if chart := main_chart(plan, result):
            description = _escaped(f"{sweep}: {chart.title.lower()}. {chart.note}")
            # The page of an image artifact prints the URL, which here holds the whole image.
            image = f"![{_escaped(one_line(chart.title))}]({chart.png_url()})"
            create_markdown_artifact(image, _key(sweep, "chart"), description, _sync=True)  # type: ignore[call-arg]
