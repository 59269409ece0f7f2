"""Bounds the work of rendering one template, by counting it.

A clock would give other answers on other machines, and could not interrupt one long operation such
as `9 ** 9 ** 9`. So work is counted in steps. A step is one part of a template that is evaluated
in a loop or a macro, or one item or twenty characters of a value that is computed with. An
operation that is linear in its operands is thereby paid for before it runs. The others are listed
in `_COSTS`, each with an estimate of what it will make or do, which is also paid beforehand.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence, Set, ValuesView
from dataclasses import dataclass
from itertools import chain

from jinja2.utils import Namespace

MOST_STEPS = 5_000_000
CHARACTERS_PER_STEP = 20
MOST_DIGITS = 4300  # Python refuses to print a longer integer
_BITS_PER_DIGIT = 3.3219
_FIELD_SIZES = re.compile(r"[%)][-+ #0]*+([0-9.*]+)")
_TABS_AND_LINE_BREAKS = "\t\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"


class Budget:
    """The steps that one rendering may still take."""

    __slots__ = ("_left",)

    def __init__(self) -> None:
        self._left = MOST_STEPS

    def spend(self, steps: int) -> None:
        """Takes steps from the budget. Raises OverflowError once it is used up."""
        self._left -= steps
        if self._left < 0:
            raise OverflowError(
                f"it takes more than {MOST_STEPS:,} steps or "
                f"{MOST_STEPS * CHARACTERS_PER_STEP:,} characters; do that work in the command"
            )

    def spend_on(self, value: object) -> int:
        """Pays for one pass over a value and all that it holds. Returns the steps."""
        if isinstance(value, (str, bytes)):
            steps = 1 + len(value) // CHARACTERS_PER_STEP
        elif isinstance(value, int):
            check_bits(value.bit_length())
            steps = 1 + value.bit_length() // CHARACTERS_PER_STEP
        elif isinstance(value, float):
            steps = 1
        elif isinstance(value, range):
            steps = 1 + len(value) * self.spend_on(max(abs(value.start), abs(value.stop)))
        else:
            # A list that holds another twice pays twice, as printing or comparing it would.
            self.spend(2)
            return 2 + sum(map(self.spend_on, _contents(value)))
        self.spend(steps)
        return steps

    def spend_on_call(self, name: str, subject: object, arguments: Sequence[object]) -> None:
        """Pays for a filter, a test or a method, before it runs."""
        subject_steps = self.spend_on(subject)
        argument_steps = sum(map(self.spend_on, arguments)) if arguments else 0
        if cost := _COSTS.get(name):
            self.spend(cost(_Call(subject, arguments, subject_steps, argument_steps)))


def check_bits(bits: float) -> None:
    """Raises OverflowError if an integer of so many bits would have too many digits."""
    if bits > MOST_DIGITS * _BITS_PER_DIGIT:
        raise OverflowError(f"it gives a number of more than {MOST_DIGITS:,} digits")


def _contents(value: object) -> Iterable[object]:
    """Returns what a container holds, with a mapping's keys, or nothing for any other value."""
    if isinstance(value, Namespace):
        value = value._Namespace__attrs
    if isinstance(value, dict):
        return chain(value, value.values())
    return value if isinstance(value, (list, tuple, Set, ValuesView)) else ()


@dataclass(slots=True)
class _Call:
    """A call that is about to be made, as the functions in `_COSTS` see it.

    The subject is the value before the `|` of a filter, or the owner of a method.
    """

    subject: object
    arguments: Sequence[object]  # with those given by keyword, so their order says nothing
    subject_steps: int
    argument_steps: int

    @property
    def text(self) -> str:
        return _text(self.subject)

    @property
    def items(self) -> int:
        return len(self.subject) if isinstance(self.subject, Collection) else 1

    @property
    def largest_number(self) -> int:
        """The largest integer argument, which is taken for the width, count or precision."""
        return max((abs(item) for item in self.arguments if isinstance(item, int)), default=0)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _padding(call: _Call) -> int:
    return call.largest_number // CHARACTERS_PER_STEP


def _padding_of_each_line(call: _Call) -> int:
    breaks = 1 + sum(map(call.text.count, _TABS_AND_LINE_BREAKS))
    return breaks * (_padding(call) + call.argument_steps)


def _grouping(call: _Call) -> int:
    """Estimates `batch` and `slice`, which may add as many fillers as their count says."""
    return call.items + call.largest_number * call.argument_steps


def _each_item(call: _Call) -> int:
    """Estimates a call that makes an object of each item, or of each character of a text."""
    return call.items


def _joining(call: _Call) -> int:
    """Estimates the copies of a separator: the method's subject, or the filter's argument."""
    if isinstance(call.subject, str | bytes):
        given = sum(len(item) for item in call.arguments if isinstance(item, Collection))
        return given * call.subject_steps + call.items * call.argument_steps
    return call.items * call.argument_steps


def _replacing(call: _Call) -> int:
    """Estimates the text that is added, trying each argument as the old text and as the new."""
    texts = [_text(item) for item in call.arguments[:3]]
    growths = (
        call.text.count(old) * len(new)
        for index, old in enumerate(texts)
        for new in texts[:index] + texts[index + 1 :]
    )
    return max(growths, default=0) // CHARACTERS_PER_STEP


def _formatting(call: _Call) -> int:
    """Estimates `%`: each field may hold any argument, padded to its width or precision."""
    text = call.text
    fields = text.count("%")
    if fields + text.count(")") > MOST_STEPS:
        return MOST_STEPS
    padding = 0
    for size in _FIELD_SIZES.findall(text):
        for part in size.split("."):
            padding += call.largest_number if "*" in part else int(part.lstrip("0")[:20] or 0)
    uses = fields if "%(" in text else 1  # only a field with a name can be used again
    return fields + padding // CHARACTERS_PER_STEP + uses * call.argument_steps


def _rounding(call: _Call) -> int:
    check_bits(
        min(call.largest_number, MOST_STEPS) * _BITS_PER_DIGIT
    )  # it computes 10 ** precision
    return call.largest_number


def _product(call: _Call) -> int:
    """Estimates a call that may compare each part of its subject with each part of its argument."""
    return call.subject_steps * call.argument_steps


def _translating(call: _Call) -> int:
    return call.items * call.argument_steps


def _square(call: _Call) -> int:
    """Estimates a call that takes quadratic time on some texts, or indents by depth."""
    return call.subject_steps * (call.subject_steps + call.argument_steps + call.largest_number)


def _steep_square(call: _Call) -> int:
    """Estimates a call that may be quadratic in characters, and not only in steps."""
    return _square(call) * CHARACTERS_PER_STEP**2


def _wrapping(call: _Call) -> int:
    """Estimates `wordwrap`, which may break after each character and copy a long word each time."""
    if call.items > MOST_STEPS:
        return call.items
    longest = max(map(len, call.text.split()), default=0)
    return call.items * (1 + call.argument_steps + longest // CHARACTERS_PER_STEP)


def _summing(call: _Call) -> int:
    """Estimates `sum`. A sum of lists copies all that came before, for each of them."""
    if any(isinstance(item, list | tuple) for item in call.arguments):
        return call.items * (call.subject_steps + call.argument_steps) // CHARACTERS_PER_STEP
    return call.items


def _serialising(call: _Call) -> int:
    """Estimates `tojson`, which indents each item once for each level of nesting."""
    depth = 0
    level = [call.subject]
    while level := [item for value in level for item in _contents(value)]:
        depth += 1
    return call.subject_steps * (1 + depth * (_padding(call) + call.argument_steps))


def _paragraphs(call: _Call) -> int:
    return (call.largest_number + 100) ** 2


# The steps that a filter, test or method costs beyond one pass over its operands, by its name.
# Each function gives an upper estimate.
_COSTS: dict[str, Callable[[_Call], int]] = {
    name: cost
    for names, cost in {
        "center ljust rjust zfill to_bytes": _padding,
        "indent expandtabs": _padding_of_each_line,
        "batch slice": _grouping,
        "list sort unique groupby min max map select reject selectattr rejectattr": _each_item,
        "title wordcount urlencode split splitlines fromkeys maketrans": _each_item,
        "join": _joining,
        "replace": _replacing,
        "%": _formatting,
        "round": _rounding,
        "strip lstrip rstrip trim rfind rindex rsplit rpartition": _product,
        "translate": _translating,
        "striptags pprint": _square,
        "urlize encode decode": _steep_square,
        "wordwrap": _wrapping,
        "sum": _summing,
        "tojson": _serialising,
        "generate_lorem_ipsum": _paragraphs,
    }.items()
    for name in names.split()
}
