"""What the charts share: their look, their treatment of users' text, and their output."""

import base64
import io
import math
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from prefect_sweep.core.wording import one_line
from prefect_sweep.report.charts.labels import shortened

FileFormat = Literal["svg", "pdf", "png"]

INK = "#1c2430"  # text
MUTED = "#667085"  # labels of axes, and reference lines
RULE = "#e4e7ec"  # grid lines
BLUE = "#2f6fd0"
GREEN = "#0b8a5f"
AMBER = "#d98a00"
RED = "#cf3a3a"
GREY = "#b4bcc9"
SERIES = (BLUE, AMBER, GREEN, RED, "#8456c9", "#1ba3b8", "#c2579a", "#7a5c3e")
MARKERS = "osD^vPph"  # one for each of SERIES, to tell them apart in print
TIMES = "\N{MULTIPLICATION SIGN}"
# Widths in inches. A file spans the text of a paper, so that it is printed at its own size. Labels
# are chosen to fit that width, and have room to spare on the page.
_PAGE_WIDTH = 10.4
_FILE_WIDTH = 7.0
_LETTERS_ACROSS = 92  # about how many letters of a label fit into a file's width
_LONGEST_TICK = 34
_FILE_SETTINGS = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "prefect-sweep",  # the same chart gives the same file
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3 fonts
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


@dataclass(frozen=True)
class Chart:
    """A drawn figure, with its title and caption."""

    name: str  # of its file, without the suffix
    title: str
    figure: Figure
    note: str  # how to read it, and what it leaves out

    def svg(self) -> str:
        """Returns the figure as an `<svg>` element, to be put straight into a page."""
        out = io.StringIO()
        nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        self.figure.savefig(out, format="svg", dpi=130, metadata=nothing)
        text = out.getvalue()
        # Every figure numbers its groups alike, and nothing refers to them.
        text = re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :])
        return re.sub(r"\n\s+", "\n", re.sub(r"(?s)<!--.*?-->", "", text))

    def png_url(self) -> str:
        """Returns the figure as a PNG image in a `data:` URL."""
        out = io.BytesIO()
        self.figure.savefig(out, format="png", dpi=80)
        return f"data:image/png;base64,{base64.b64encode(out.getvalue()).decode()}"

    def file(self, form: FileFormat) -> bytes:
        """Returns the figure as the contents of a file for a paper."""
        out = io.BytesIO()
        self.figure.set_figwidth(_FILE_WIDTH)
        try:
            with matplotlib.style.context(_FILE_SETTINGS):
                self.figure.savefig(out, format=form, dpi=300, metadata=_UNDATED[form])
        finally:
            self.figure.set_figwidth(_PAGE_WIDTH)
        return out.getvalue()


def default_style() -> AbstractContextManager[None]:
    """Sets a user's `matplotlibrc` aside, which may ask for a dark background or for TeX."""
    return matplotlib.style.context("default")


def literal(value: object, most: int = 44) -> str:
    """Makes a user's text fit to be drawn: short, and with escapes for letters that the font lacks.

    A `$` is escaped too, since Matplotlib would take it for the start of mathematics.
    """
    font = get_font(findfont(FontProperties()))
    text = "".join(
        letter if font.get_char_index(ord(letter)) else letter.encode("unicode_escape").decode()
        for letter in shortened(one_line(value), most)
    )
    return shortened(text, most).replace("$", r"\$")


def literal_lines(text: str, most: int = 52) -> str:
    """Like `literal`, for a label that has been broken into lines."""
    return "\n".join(literal(line, most) for line in text.split("\n"))


def panels(*heights: float) -> tuple[Figure, list[Axes]]:
    """Returns a new figure, and a stack of axes in it that share their horizontal scale.

    Their heights are in inches.
    """
    figure = _figure(sum(heights))
    figure.subplots(len(heights), sharex=True, height_ratios=heights)
    return figure, [_styled(axes) for axes in figure.axes]


def tiles(number: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """Returns a new figure, and so many axes in it, row by row. Each is `height` inches high."""
    rows = math.ceil(number / columns)
    figure = _figure(0.5 + rows * height)
    return figure, [_styled(figure.add_subplot(rows, columns, n + 1)) for n in range(number)]


def _figure(height: float) -> Figure:
    return Figure(figsize=(_PAGE_WIDTH, height), layout="constrained", facecolor="white")


def _styled(axes: Axes) -> Axes:
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(GREY)
    axes.tick_params(which="both", length=0, pad=6, labelsize=9, labelcolor=INK)
    axes.grid(color=RULE, linewidth=0.8)
    axes.set_axisbelow(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=INK, fontsize=9.5)
    return axes


def legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Puts a legend above the figure, which grows to make room.

    Each entry is something drawn, and its name.
    """
    handles = [artist for artist, _ in entries]
    # The space is for those releases of Matplotlib that drop a label that begins with `_`.
    labels = [f" {name}" for _, name in entries]
    widths = [7 + max(map(len, label.split("\n"))) for label in labels]  # in letters
    columns = len(labels)
    if sum(widths) > _LETTERS_ACROSS:
        columns = max(1, _LETTERS_ACROSS // max(widths))
    lines = math.ceil(len(labels) / columns) * (1 + max(label.count("\n") for label in labels))
    figure.set_figheight(figure.get_figheight() + 0.19 * (lines - 1))
    spacing = {"handletextpad": 0.2, "columnspacing": 1.2}
    figure.legend(
        handles,
        labels,
        loc="outside upper right",
        ncols=columns,
        frameon=False,
        fontsize=9,
        **spacing,
    )


def footnote(figure: Figure, text: str) -> None:
    """Writes a line under the figure. It says what is left out, even where no caption does."""
    figure.set_figheight(figure.get_figheight() + 0.2)
    figure.supxlabel(text, x=0.99, ha="right", size=8.5, color=MUTED)


def label_columns(axes: Axes, places: Sequence[int], labels: Sequence[str], room: int) -> None:
    """Labels the horizontal axis, at a slant if the labels need more than `room` letters."""
    texts = [literal(label, _LONGEST_TICK) for label in labels]
    if labels_fit(labels, room):
        axes.set_xticks(places, texts)
    elif len(labels) * 4 <= room:
        axes.set_xticks(places, texts, rotation=40, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(places, texts, rotation=90)


def labels_fit(labels: Sequence[str], room: int) -> bool:
    """Whether the labels can stand side by side, evenly spaced, within `room` letters."""
    return len(labels) * (_longest(labels) + 0.5) <= room


def labels_height(labels: Sequence[str], room: int) -> float:
    """Returns the inches that `label_columns` may take beyond one line of text."""
    return 0 if labels_fit(labels, room) else 0.065 * _longest(labels)


def _longest(labels: Sequence[str]) -> int:
    return max(len(literal(label, _LONGEST_TICK)) for label in labels)


def ratio_ticks(axis: Axis, low: float, high: float) -> None:
    """Labels a logarithmic axis from `low` to `high` with plain numbers, however wide it is."""
    decades = math.log10(high) - math.log10(low)
    if decades < 0.8:
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    elif decades < 1.3:
        axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 3.5 else (1,)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def every(items: int, most: int) -> range:
    """Returns the indices of at most `most` of so many items, evenly spaced."""
    return range(0, items, math.ceil(items / most))
