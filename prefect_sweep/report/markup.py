"""Writes a table as Markdown or LaTeX. Whatever its cells hold stays text."""

import re
from collections.abc import Sequence

from prefect_sweep.core.values import to_number
from prefect_sweep.core.wording import one_line
from prefect_sweep.report.alignment import aligned
from prefect_sweep.report.table import Table

_MARKDOWN_SPECIAL = re.compile(
    r"[\\`*\[\]<>&~|#$^@:{}]"  # with what GitHub and Pandoc read as maths, links or emoji
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore within a word is no emphasis
    r"|(?<=www)\."
    r"|(?<=-)-"  # Pandoc would make a dash of the two in `--fast`
)
# These need no package, and work in every font encoding.
_LATEX_SPECIAL = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "{": r"\{",
        "}": r"\}",
        "$": r"\$",
        "&": r"\&",
        "#": r"\#",
        "%": r"\%",
        "_": r"\_",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        # At the start of a row, these would be taken for an argument of the `\\` before it.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "\N{GREEK SMALL LETTER MU}": r"\textmu{}",
    }
)
_LIGATURE = re.compile(r"([-,])(?=\1)")  # TeX joins `--` into a dash, and `,,` into a quote
_MINUS = re.compile(r"(?<!\w)-(?=[0-9.])")


def to_markdown(table: Table, title: str) -> str:
    """Returns a pipe table, followed by a paragraph with the title and the caption."""
    numbers = _number_columns(table)
    escaped = [[_markdown_text(cell) for cell in row] for row in (table.headings, *table.rows)]
    headings, dashes, *rows = aligned(
        [escaped[0], ["---"] * len(table.headings), *escaped[1:]], numbers
    )
    rule = []
    for index, cell in enumerate(dashes):
        line = "-" * (len(cell) - 1)
        rule.append(f"{line}:" if index in numbers else f":{line}")
    lines = [f"| {' | '.join(row)} |" for row in (headings, rule, *rows)]
    return "\n".join([*lines, "", _markdown_text(f"{title} {table.caption}".strip())])


def to_latex(table: Table, title: str) -> str:
    """Returns a `tabular` for the package booktabs, under a comment with the title and caption."""
    numbers = _number_columns(table)
    cells = [[_latex_text(heading) for heading in table.headings]]
    cells += [_latex_row(row, numbers) for row in table.rows]
    headings, *rows = (rf"{' & '.join(row)} \\" for row in aligned(cells, numbers))
    if table.has_footer:
        rows.insert(-1, r"\midrule")
    layout = "".join("r" if index in numbers else "l" for index in range(len(table.headings)))
    lines = [
        f"% {_latex_text(f'{title} {table.caption}'.strip())}",
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        headings,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _number_columns(table: Table) -> set[int]:
    """Returns the columns of figures, and those of parameters whose values are all numbers."""
    rows = table.rows[:-1] if table.has_footer else table.rows
    numbers = table.numbers
    for index in set(range(len(table.headings))) - numbers:
        filled = [row[index] for row in rows if row[index]]
        if filled and all(to_number(cell) is not None for cell in filled):
            numbers.add(index)
    return numbers


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", one_line(text))


def _latex_text(text: str) -> str:
    return _LIGATURE.sub(r"\1{}", one_line(text).translate(_LATEX_SPECIAL))


def _latex_row(row: Sequence[str], numbers: set[int]) -> list[str]:
    """Escapes a row's cells. A negative number gets a minus sign in place of its hyphen."""
    cells = [_latex_text(cell) for cell in row]
    for index in numbers:
        cells[index] = _MINUS.sub("$-$", cells[index])
    return cells
