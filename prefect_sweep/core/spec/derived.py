"""What follows from a spec's keys. It holds alike for a `Sweep` and for a `StoredPlan`."""

import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from prefect_sweep.core.errors import SpecIssue, suggest
from prefect_sweep.core.spec.measuring import Adaptive, Match, Metric
from prefect_sweep.core.values import Value, alike


class DerivedSettings:
    if TYPE_CHECKING:  # the keys that both classes have, and that are read here
        parameters: Mapping[str, object]
        metrics: Mapping[str, Metric]
        compare: str
        baseline: Mapping[str, Value] | None
        match_baseline: Match | None
        repeats: int | Adaptive
        exclusive: bool

    @property
    def listed(self) -> dict[str, list[Value]]:
        """The parameters with a list of values. Once loaded: all, with their first values."""
        return {name: of for name, of in self.parameters.items() if isinstance(of, list)}

    @property
    def varied(self) -> list[str]:
        return [name for name, values in self.listed.items() if len(values) > 1]

    @property
    def adaptive(self) -> Adaptive | None:
        return self.repeats if isinstance(self.repeats, Adaptive) else None

    @property
    def first_repeats(self) -> int:
        return self.repeats.min if isinstance(self.repeats, Adaptive) else self.repeats

    @property
    def higher_is_better(self) -> bool:
        return self.compare in self.metrics and self.metrics[self.compare].better == "higher"

    @property
    def seeks_winner(self) -> bool:
        """Many sweeps only compute things, and their fastest point means nothing."""
        return bool(self.baseline or self.adaptive or self.exclusive or self.compare != "wall_time")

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
    """The baseline in the grid's own spelling, so that `1.0` finds `1`. It may lie outside."""
    found = {}
    for name, wanted in (spec.baseline or {}).items():
        if name not in spec.parameters:
            hint = suggest(name, spec.parameters)
            raise SpecIssue(f"is not a parameter; {hint}", ("baseline", name))
        values = spec.listed[name]
        same = [value for value in values if alike(value, wanted)]
        found[name] = same[0] if wanted not in values and len(same) == 1 else wanted
    return found
