"""What a notebook shows of a result: the answer, its table and its chart."""

from dataclasses import replace
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.report.changes import alert
from prefect_sweep.report.charts.comparisons import main_chart
from prefect_sweep.report.failures import headline
from prefect_sweep.report.findings import answer
from prefect_sweep.report.table import results_table

_MOST_ROWS = 50
_JINJA = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)


def render(plan: StoredPlan, result: SweepResult) -> str:
    """Returns a fragment of HTML without scripts or colours, which suits any notebook's theme."""
    table = results_table(plan, result)
    source = files(__package__).joinpath("notebook.html.j2").read_text(encoding="utf-8")
    return _JINJA.from_string(source).render(
        headline=headline(result.name, result.counts),
        lines=[*alert(plan, result), *answer(plan, result)],
        cautions=result.warnings,
        table=replace(table, rows=table.rows[:_MOST_ROWS]),
        left_out=max(0, len(table.rows) - _MOST_ROWS),
        chart=main_chart(plan, result),
    )
