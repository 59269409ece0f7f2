"""What the charts share: their look, their treatment of users' text, and their output."""

import base64
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from prefect_sweep.core.wording import one_line

INK = "#1c2430"  # text
MUTED = "#667085"  # labels of axes, and reference lines
RULE = "#e4e7ec"  # grid lines
BLUE = "#2f6fd0"
GREEN = "#0b8a5f"
AMBER = "#d98a00"
RED = "#cf3a3a"
GREY = "#b4bcc9"
SERIES = (BLUE, AMBER, GREEN, RED, "#8456c9", "#1ba3b8", "#c2579a", "#7a5c3e")
_WIDTH = 9.6  # inches


@dataclass(frozen=True)
class Chart:
    """A drawn figure, with its title and caption."""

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


def shortened(text: str, most: int) -> str:
    """Cuts a text to `most` characters, by dropping its middle.

    Names that are alike tend to differ at one end.
    """
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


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


def panels(*heights: float) -> tuple[Figure, list[Axes]]:
    """Returns a new figure, and a stack of axes in it that share their horizontal scale.

    Their heights are in inches.
    """
    figure = Figure(figsize=(_WIDTH, sum(heights)), layout="constrained", facecolor="white")
    figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for axes in figure.axes:
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color(GREY)
        axes.tick_params(length=0, pad=6, labelsize=9, labelcolor=INK)
        axes.grid(color=RULE, linewidth=0.8)
        axes.set_axisbelow(True)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set(color=MUTED, fontsize=9.5)
    return figure, figure.axes


def legend(figure: Figure, entries: Sequence[tuple[Artist, str]], columns: int = 5) -> None:
    """Puts a legend above the figure. Each entry is something drawn, and its name."""
    handles = [artist for artist, _ in entries]
    # The space is for those releases of Matplotlib that drop a label that begins with `_`.
    labels = [f" {name}" for _, name in entries]
    figure.legend(
        handles, labels, loc="outside upper right", ncols=columns, frameon=False, fontsize=9
    )


def ratio_ticks(axis: Axis, low: float, high: float) -> None:
    """Labels a logarithmic axis from `low` to `high` with plain numbers, however wide it is."""
    decades = math.log10(high) - math.log10(low)
    if decades < 0.8:
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 3.5 else (1,)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def every(items: int, most: int) -> range:
    """Returns the indices of at most `most` of so many items, evenly spaced."""
    return range(0, items, math.ceil(items / most))
