"""What follows from a spec's keys. It holds alike for a `Sweep` and for a `StoredPlan`."""

import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from prefect_sweep.core.errors import SpecIssue, suggest
from prefect_sweep.core.spec.measuring import Adaptive, Match, Metric
from prefect_sweep.core.spec.scaling import Scaling
from prefect_sweep.core.spec.search import Search
from prefect_sweep.core.values import Value, alike


class DerivedSettings:
    """Properties that are worked out from a spec's keys, as a mixin for both classes."""

    if TYPE_CHECKING:  # the keys that both classes have, and that are read here
        parameters: Mapping[str, object]
        metrics: Mapping[str, Metric]
        compare: str
        baseline: Mapping[str, Value] | None
        match_baseline: Match | None
        repeats: int | Adaptive
        exclusive: bool
        across: Sequence[str]
        scaling: Scaling | str | None
        search: Search | None

    @property
    def listed(self) -> dict[str, list[Value]]:
        """The parameters whose values are a plain list, not a range or another series.

        After planning that is every parameter, each with at most its first `space.KEPT` values and
        its baseline's.
        """
        return {
            name: values for name, values in self.parameters.items() if isinstance(values, list)
        }

    @property
    def varied(self) -> list[str]:
        """The names of the listed parameters that have more than one value."""
        return [name for name, values in self.listed.items() if len(values) > 1]

    @property
    def searched(self) -> list[str]:
        """The names of the parameters in `search`."""
        return list(self.search.parameters) if self.search else []

    @property
    def adaptive(self) -> Adaptive | None:
        """The settings for adaptive repeats, or None if the number of repeats is fixed."""
        return self.repeats if isinstance(self.repeats, Adaptive) else None

    @property
    def first_repeats(self) -> int:
        """How many jobs each point starts with. Adaptive repeats may add more."""
        return self.repeats.min if isinstance(self.repeats, Adaptive) else self.repeats

    @property
    def higher_is_better(self) -> bool:
        """Whether a larger value of the `compare` metric is the better one."""
        return self.compare in self.metrics and self.metrics[self.compare].better == "higher"

    @property
    def stated_scaling(self) -> Scaling | None:
        """The spec's `scaling`, in its long form."""
        return Scaling(parameter=self.scaling) if isinstance(self.scaling, str) else self.scaling

    @property
    def scales_weakly(self) -> bool:
        return isinstance(self.scaling, Scaling) and self.scaling.weak

    @property
    def seeks_winner(self) -> bool:
        """Whether the spec shows a wish for a best point to be named.

        Many sweeps only compute things, and their fastest point means nothing. Under weak scaling
        the points do different amounts of work, so none is best either.
        """
        wishes = self.baseline, self.adaptive, self.exclusive, self.across, self.search
        return (any(wishes) or self.compare != "wall_time") and not self.scales_weakly

    @property
    def compares_points(self) -> bool:
        """Whether the points are measured against each other, for a winner or for efficiencies."""
        return self.seeks_winner or bool(self.scaling)

    @property
    def match_rule(self) -> str | None:
        """A short name for the check against the baseline, which changes when the check does.

        Each checked attempt stores it, so the text below is a stored format: another spelling
        would have every finished job checked again.
        """
        if not (rule := self.match_baseline):
            return None
        text = (
            f"Match(files={rule.files}, rtol={float(rule.rtol)}, atol={float(rule.atol)}) "
            f"{self.baseline}"
        )
        return format(zlib.crc32(text.encode()), "08x")


def baseline_values(spec: DerivedSettings) -> dict[str, Value]:
    """The baseline's values, spelt as the parameters spell them, so that `1.0` finds `1`.

    A value that is not among the parameter's own stays as it was typed.
    """
    found = {}
    for name, wanted in (spec.baseline or {}).items():
        if name not in spec.parameters:
            hint = suggest(name, spec.parameters)
            raise SpecIssue(f"is not a parameter; {hint}", ("baseline", name))
        values = spec.listed[name]
        same = [value for value in values if alike(value, wanted)]
        found[name] = same[0] if wanted not in values and len(same) == 1 else wanted
    return found
