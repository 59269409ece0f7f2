"""Decides which points a spec's `exclude` leaves out.

Values that must match are looked up, not compared one by one, so that a long list of them costs a
point no more than a short one.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set

from prefect_sweep.core.errors import SpecIssue, suggest
from prefect_sweep.core.placeholders.render import MOST_CONDITIONS
from prefect_sweep.core.spec.drawn import holds_if_active
from prefect_sweep.core.values import Parameters, Value, show, to_number

# What a value is looked up by: its number if it is one, so that `1.0` finds `1`, else its text.
_Key = str | int | float


def _key(value: Value) -> _Key:
    text = show(value)
    number = to_number(text)
    return text if number is None else number


class _Wanted:
    """The value that a rule gives for one parameter.

    A list matches a list value as a whole, and a single value by any of its items.
    """

    def __init__(self, wanted: Value) -> None:
        self._whole = _key(wanted)
        self._items = set(map(_key, wanted)) if isinstance(wanted, tuple) else {self._whole}
        self.keys = self._items | {self._whole}

    def includes(self, value: Value) -> bool:
        return _key(value) in self._items if isinstance(value, str) else _key(value) == self._whole


_Rule = dict[str, _Wanted]


class Exclusions:
    """The items of `exclude`: conditions, and mappings of values that must all match."""

    def __init__(
        self,
        rules: Sequence[str | Mapping[str, Value] | None],
        names: Set[str],
        conditional: Collection[str] = (),
    ) -> None:
        """`conditional` are the parameters that have a `when`. None holds a rule's position."""
        self._conditional = conditional
        self._conditions: list[tuple[int, str]] = []
        # Each mapping is indexed under one of its names, and there under each value that it wants.
        self._index: dict[str, dict[_Key, list[tuple[int, _Rule]]]] = {}
        self._excludes_all = False
        for position, rule in enumerate(rules):
            if rule is None:
                continue
            if isinstance(rule, str):
                self._conditions.append((position, rule))
                continue
            if unknown := [name for name in rule if name not in names]:
                name = min(unknown)
                hint = suggest(name, names)
                raise SpecIssue(f"`{name}` is not a parameter; {hint}", ("exclude", position))
            self._add_to_index(position, {name: _Wanted(value) for name, value in rule.items()})
        if len(self._conditions) > MOST_CONDITIONS:
            message = f"takes at most {MOST_CONDITIONS:,} conditions; write them as {{name: value}}"
            raise SpecIssue(message, ("exclude",))

    def _add_to_index(self, position: int, rule: _Rule) -> None:
        """Indexes a rule under that one of its names whose values the fewest rules share."""
        if not rule:
            self._excludes_all = True
            return

        def rules_sharing(name: str) -> int:
            by_key = self._index.get(name, {})
            return max(len(by_key.get(key, ())) for key in rule[name].keys)

        name = min(rule, key=rules_sharing)
        by_key = self._index.setdefault(name, defaultdict(list))
        for key in rule[name].keys:
            by_key[key].append((position, rule))

    @property
    def checks_per_point(self) -> int:
        """The most rules and conditions that `keeps` tries for one point."""
        longest_lists = (max(map(len, by_key.values())) for by_key in self._index.values())
        return len(self._conditions) + sum(longest_lists)

    def keeps(self, point: Parameters) -> bool:
        """Whether no item of `exclude` leaves this point out."""
        if self._excludes_all:
            return False
        first_match = self._first_match(point) if self._index else None
        for position, condition in self._conditions:
            if first_match is not None and first_match < position:
                break  # an earlier item may be there to keep such points from this condition
            try:
                if holds_if_active(condition, point, self._conditional):
                    return False
            except ValueError as error:
                raise SpecIssue(str(error), ("exclude", position)) from None
        return first_match is None

    def _first_match(self, point: Parameters) -> int | None:
        """The position in `exclude` of the first mapping that matches the point, if any."""
        matches = [
            position
            for name, by_key in self._index.items()
            for position, rule in by_key.get(_key(point[name]), ())
            if all(wanted.includes(point[other]) for other, wanted in rule.items())
        ]
        return min(matches, default=None)
