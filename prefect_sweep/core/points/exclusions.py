"""Decides which points a spec's `exclude` leaves out.

Values that must match are looked up, not compared one by one, so that a long list of them costs a
point no more than a short one.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

from prefect_sweep.core.errors import SpecIssue, suggest
from prefect_sweep.core.placeholders.render import MOST_CONDITIONS, holds
from prefect_sweep.core.values import Parameters, Value, show, to_number

# Two values are alike if this is equal.
_Key = str | int | float


def _key(value: Value) -> _Key:
    text = show(value)
    number = to_number(text)
    return text if number is None else number


class _Wanted:
    """For a value that is not a list itself, a list stands for any of its items."""

    def __init__(self, wanted: Value) -> None:
        self._whole = _key(wanted)
        self._items = set(map(_key, wanted)) if isinstance(wanted, tuple) else {self._whole}
        self.keys = self._items | {self._whole}

    def includes(self, value: Value) -> bool:
        return _key(value) in self._items if isinstance(value, str) else _key(value) == self._whole


_Rule = dict[str, _Wanted]


class Exclusions:
    def __init__(self, rules: Sequence[str | Mapping[str, Value]], names: Set[str]) -> None:
        self._conditions: list[tuple[int, str]] = []
        # Each rule is filed under one of its names, and there under each value that it wants.
        self._filed: dict[str, dict[_Key, list[tuple[int, _Rule]]]] = {}
        self._excludes_all = False
        for at, rule in enumerate(rules):
            if isinstance(rule, str):
                self._conditions.append((at, rule))
                continue
            for name in sorted(name for name in rule if name not in names):
                hint = suggest(name, names)
                raise SpecIssue(f"`{name}` is not a parameter; {hint}", ("exclude", at))
            self._file(at, {name: _Wanted(value) for name, value in rule.items()})
        if len(self._conditions) > MOST_CONDITIONS:
            message = f"takes at most {MOST_CONDITIONS:,} conditions; write them as {{name: value}}"
            raise SpecIssue(message, ("exclude",))

    def _file(self, at: int, rule: _Rule) -> None:
        if not rule:
            self._excludes_all = True
            return

        def crowding(name: str) -> int:
            filed = self._filed.get(name, {})
            return max(len(filed.get(key, ())) for key in rule[name].keys)

        name = min(rule, key=crowding)
        by_key = self._filed.setdefault(name, defaultdict(list))
        for key in rule[name].keys:
            by_key[key].append((at, rule))

    @property
    def checks_per_point(self) -> int:
        """At most."""
        crowds = (max(map(len, by_key.values())) for by_key in self._filed.values())
        return len(self._conditions) + sum(crowds)

    def keeps(self, point: Parameters) -> bool:
        if self._excludes_all:
            return False
        first_match = self._first_match(point)
        for at, condition in self._conditions:
            if first_match is not None and first_match < at:
                break  # an earlier item may be there to keep such points from this condition
            try:
                if holds(condition, point):
                    return False
            except ValueError as error:
                raise SpecIssue(str(error), ("exclude", at)) from None
        return first_match is None

    def _first_match(self, point: Parameters) -> int | None:
        matches = [
            at
            for name, by_key in self._filed.items()
            for at, rule in by_key.get(_key(point[name]), ())
            if all(wanted.includes(point[other]) for other, wanted in rule.items())
        ]
        return min(matches, default=None)
