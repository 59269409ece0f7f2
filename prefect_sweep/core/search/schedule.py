"""Decides what a search runs next.

| Phase | Its share of the rounds | What it does |
|---|---|---|
| Explore | The rest | Fills each free place with a new trial (`proposals.py`, `draws.py`) |
| Race | A tenth, at most 100 | Measures the leaders again, in a few waves (`race.py`) |
| Confirm | 4% for each side, 3 to 20 | Takes fresh samples of the winner and the baseline |

No phase is stored. It follows from the rounds that are left, so a driver that was killed, or a
budget that has changed, needs no special care. A race that is decided early gives its rounds back
to exploring. The winner's own samples flatter it, since it was chosen for them. That is why its
figures come from fresh ones, whose number is fixed before any is seen.

The modules that need NumPy and SciPy are imported late, since those are slow to load.
"""

import math
from collections.abc import Sequence
from random import Random
from typing import Literal, NamedTuple

from prefect_sweep.core.search.domain import Domain, Position, Trial
from prefect_sweep.core.search.draws import draw_untried

Method = Literal["auto", "random"]

_FEWEST_FRESH = 2  # samples of one side; one gives no interval
_MOST_FRESH = 20
_MOST_RACED = 100
_WAVES = 3
_FEWEST_FOR_MODEL = 10  # measured trials; until then, positions are drawn at random


class Explore(NamedTuple):
    """A new trial, with one round."""

    position: Position


class Repeat(NamedTuple):
    """More rounds of a trial. If it `confirms`, they are for fresh samples."""

    trial: int  # its index among the trials
    rounds: int
    confirms: bool


def fewest_rounds(has_baseline: bool) -> int:
    """Returns the smallest budget: two trials, and two fresh samples of each that is confirmed."""
    return 2 + _FEWEST_FRESH * (2 if has_baseline else 1)


def next_steps(
    domain: Domain,
    trials: Sequence[Trial],
    *,
    baseline: int | None,
    spent: int,
    left: int,
    free: int,
    parallel: int,
    seed: int,
    method: Method,
) -> list[Explore | Repeat]:
    """Returns the rounds to add now. No rounds, while none is pending, end the search.

    `spent` counts the rounds made so far, pending ones too, and `left` those still allowed. `free`
    is how many more may be pending now, which only a race and a confirmation may exceed.
    """
    if left <= 0 or any(trial.confirming for trial in trials):
        return []
    if baseline is not None and not _may_be_compared(trials[baseline]):
        baseline = None
    to_confirm = _fresh_samples(spent + left) * (1 if baseline is None else 2)
    to_race = min((spent + left) // 10, _MOST_RACED)
    spare = left - to_confirm
    to_explore = spare - _kept_for_race(trials, to_race)
    rng = Random(f"{seed} {spent}")
    pending = sum(trial.pending for trial in trials)
    wave = min(spare, parallel, max(1, math.ceil(to_race / _WAVES)))

    def explore(rounds: int) -> list[Explore | Repeat]:
        return _explore(domain, trials, min(free, rounds), method, rng)

    if steps := explore(to_explore):
        return steps
    if pending:
        # The first wave takes the places that the last new trials leave idle, unless so many of
        # those are pending that the leaders are not known yet. Later waves wait for all results.
        if to_explore > 0 or pending > len(trials) / 3:
            return []
        first_wave = min(free, spare - (to_race - wave))
        return _race(domain, trials, first_wave) or explore(first_wave)
    if spare > 0 and free <= 0:
        return []
    if steps := _race(domain, trials, wave):
        return steps
    if to_explore <= 0 and (steps := explore(spare)):
        return steps
    return _confirm(domain, trials, baseline, min(left, to_confirm))


def _may_be_compared(baseline: Trial) -> bool:
    """Whether the baseline has a cost, or may yet get one."""
    has_rounds = bool(baseline.costs or baseline.pending)
    return has_rounds and not baseline.failed and baseline.bound is None


def _fresh_samples(budget: int) -> int:
    """Returns how many rounds confirm each side. The interval from two is very wide."""
    fewest = _FEWEST_FRESH if budget < 20 else _FEWEST_FRESH + 1
    return max(fewest, min(budget // 25, _MOST_FRESH))


def _kept_for_race(trials: Sequence[Trial], to_race: int) -> int:
    """Returns the rounds that exploring must leave.

    Repeats from before a budget was raised stand in for up to half of the race, so that a small
    rise is not spent on racing alone.
    """
    repeats = sum(len(trial.costs) - 1 for trial in trials if trial.costs)
    return max(to_race - repeats, to_race // 2)


def _explore(
    domain: Domain, trials: Sequence[Trial], count: int, method: Method, rng: Random
) -> list[Explore | Repeat]:
    """Returns `count` new trials, or fewer if the space is used up."""
    if count <= 0:
        return []
    tried = {trial.position for trial in trials if trial.position is not None}
    measured = sum(trial.can_win and trial.position is not None for trial in trials)
    if method == "auto" and measured >= _FEWEST_FOR_MODEL:
        from prefect_sweep.core.search.model import one_thread
        from prefect_sweep.core.search.proposals import propose

        with one_thread():
            positions = propose(domain, trials, tried, count, rng)
    else:
        positions = draw_untried(domain, tried, count, rng)
    return [Explore(position) for position in positions]


def _race(domain: Domain, trials: Sequence[Trial], rounds: int) -> list[Explore | Repeat]:
    """Returns up to `rounds` more rounds of the leaders, or none if the race is decided."""
    if rounds <= 0 or sum(trial.can_win for trial in trials) < 2:
        return []
    from prefect_sweep.core.search.model import one_thread
    from prefect_sweep.core.search.race import Race

    with one_thread():
        shares = Race(domain.dimensions, trials).share_out(rounds)
    return [Repeat(trial, more, confirms=False) for trial, more in shares.items()]


def _confirm(
    domain: Domain, trials: Sequence[Trial], baseline: int | None, rounds: int
) -> list[Explore | Repeat]:
    """Shares `rounds` between the winner and the baseline, if there are enough to compare them."""
    usable = [index for index, trial in enumerate(trials) if trial.can_win]
    if not usable:
        return []
    winner = usable[0]
    if len(usable) > 1:
        from prefect_sweep.core.search.model import one_thread
        from prefect_sweep.core.search.race import Race

        with one_thread():
            winner = Race(domain.dimensions, trials).winner()
    if baseline is None or baseline == winner or rounds < 2 * _FEWEST_FRESH:
        return [Repeat(winner, rounds, confirms=True)]
    half = rounds // 2
    return [Repeat(winner, rounds - half, confirms=True), Repeat(baseline, half, confirms=True)]
