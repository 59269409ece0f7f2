"""Names and orders the points of a chart, without drawing.

A label has little room, and must spend it on what tells its point from the others. So it leaves out
the parameters that all points share, and the part that all of a parameter's long values share:
`/data/2024/inputs/small.mtx` and `/data/2024/inputs/large.mtx` become `…small…` and `…large…`.
"""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from prefect_sweep.core.values import Plain, show, to_number
from prefect_sweep.core.wording import one_line

_SHORT = 20  # a value of up to so many letters is shown whole
_MOST_LINES = 3
_PIECES = re.compile(r"[^\W_]{1,12}|.")  # a value is cut only between these
_AMOUNT = re.compile(r"(?i)([0-9]{1,30}(?:\.[0-9]{1,30})?) ?([kmgt]?)i?b?")
_PREFIXES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}

Point = Mapping[str, Plain]


def shortened(text: str, most: int) -> str:
    """Cuts a text to `most` characters, by dropping its middle.

    Names that are alike tend to differ at one end.
    """
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def amount(value: object) -> float | None:
    """Returns the number that a value spells, as `1e-3` and `16k` do, or None."""
    text = show(value)
    if (number := to_number(text)) is not None:
        return number
    match = _AMOUNT.fullmatch(text)
    return float(match[1]) * _PREFIXES[match[2].lower()] if match else None


def ordered(points: Sequence[Point], name: str) -> list[Plain]:
    """Returns a parameter's distinct values: words in the spec's order, then numbers, rising."""
    found = (point.get(name, "") for point in points)
    values = {repr(value): value for value in found}.values()
    return sorted(values, key=lambda value: (amount(value) is not None, amount(value) or 0))


def in_order(points: Sequence[Point]) -> list[int]:
    """Returns the points' indices, sorted by each parameter in turn as `ordered` sorts it."""
    places = {
        name: {repr(value): place for place, value in enumerate(ordered(points, name))}
        for name in differing(points)
    }
    keys = [[places[name][repr(point.get(name, ""))] for name in places] for point in points]
    return sorted(range(len(points)), key=keys.__getitem__)


def differing(points: Sequence[Point]) -> list[str]:
    """Returns the names of the parameters in which the points differ."""
    names = dict.fromkeys(name for point in points for name in point)
    return [name for name in names if len({repr(point.get(name)) for point in points}) > 1]


def value_labels(values: Sequence[Plain], most: int = 28) -> list[str]:
    """Returns a label of about `most` letters for each of a parameter's values."""
    return _told_apart([shortened(text, most) or "(none)" for text in _brief(values)], values)


def point_labels(
    points: Sequence[Point], width: int = 40, names: Sequence[str] | None = None
) -> list[str]:
    """Returns a label for each point, in up to three lines of `width` letters.

    It shows the parameters in `names`: by default, those in which these points differ. An empty
    value is left out, so a flag appears only where it is on, and without its parameter's name.
    """
    words: list[list[str]] = [[] for _ in points]
    names = differing(points) if names is None else names
    for name in names:
        texts = _brief([point.get(name, "") for point in points])
        is_flag = "" in texts and len(set(texts)) == 2 and max(texts).startswith("-")
        for own, text in zip(words, texts, strict=True):
            if text:
                own.append(text if is_flag else f"{name}={text}")
    if not names:
        return [""] * len(points)
    labels = [_wrapped(" ".join(own), width) or "(none)" for own in words]
    return _told_apart(labels, [[point.get(name) for name in names] for point in points])


def _wrapped(text: str, width: int) -> str:
    lines = textwrap.wrap(shortened(text, _MOST_LINES * width), width, break_on_hyphens=False)
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [shortened(" ".join(lines[_MOST_LINES - 1 :]), width)]
    return "\n".join(lines)


def _told_apart(labels: Sequence[str], things: Sequence[object]) -> list[str]:
    """Numbers the labels that have come out alike for different things."""
    meanings = Counter(label for label, _ in set(zip(labels, map(repr, things), strict=True)))
    return [
        f"{label} #{place}" if meanings[label] > 1 else label
        for place, label in enumerate(labels, 1)
    ]


def _brief(values: Sequence[Plain]) -> list[str]:
    """Returns the values as text, without needless digits or what all long values share."""
    texts = [one_line(value) for value in values]
    rounded = [
        f"{value:.4g}" if isinstance(value, float) and len(text) > 8 else text
        for value, text in zip(values, texts, strict=True)
    ]
    if len(set(rounded)) == len(set(texts)):
        texts = rounded
    if len(set(texts) - {""}) < 2 or max(map(len, texts)) <= _SHORT:
        return texts
    briefs = _without_shared_ends([text for text in dict.fromkeys(texts) if text])
    return [briefs.get(text, text) for text in texts]


def _without_shared_ends(texts: Sequence[str]) -> dict[str, str]:
    """Maps each of some distinct texts to what is left of it without their common start and end."""
    pieces = [_PIECES.findall(text) for text in texts]
    spare = min(map(len, pieces)) - 1  # each text keeps at least one piece
    start = min(_shared_start(pieces), spare)
    end = min(_shared_start([each[::-1] for each in pieces]), spare - start)
    while start and pieces[0][start - 1] == "-":  # a flag or a number keeps its dashes
        start -= 1
    before, after = ("…" if cut else "" for cut in (start, end))
    return {
        text: before + "".join(each[start : len(each) - end]) + after
        for text, each in zip(texts, pieces, strict=True)
    }


def _shared_start(lists: Sequence[Sequence[str]]) -> int:
    """Returns how many of their first items all the lists share."""
    unlike = (at for at, items in enumerate(zip(*lists, strict=False)) if len(set(items)) > 1)
    return next(unlike, min(map(len, lists)))
