"""Whole searches against the simulated cluster, and single decisions."""

import subprocess
import sys
import warnings
from copy import deepcopy
from dataclasses import replace
from random import Random

import pytest

from benchmarks.search_problems import BRANIN, CONDITIONAL, FLAG, FLAGS, SHARE, Problem
from benchmarks.search_simulation import Search
from prefect_sweep.core.search.domain import Dimension, Kind, Trial
from prefect_sweep.core.search.schedule import Explore, Repeat, fewest_rounds, next_steps


class Noiseless(Problem):
    def measure(self, position, rng):
        return self.value(position)


def ordered(size):
    return Dimension(Kind.ORDERED, size)


def bowl(position):
    return 1 + (position[0] - 0.3) ** 2 + (position[1] - 0.6) ** 2


LINE = Problem("line", [ordered(1000)], lambda position: 1 + position[0], 1)


def steps(trials, domain=LINE, **changes):
    spent = sum(max(1, len(trial.costs) + trial.pending) for trial in trials)
    usual = {"baseline": None, "spent": spent, "left": 100, "free": 4, "parallel": 4, "seed": 0}
    return next_steps(domain, trials, **{"method": "auto", **usual, **changes})


def measured(count):
    return [Trial((level * 7,), [1 + level / 10]) for level in range(count)]


@pytest.mark.parametrize("has_baseline", [False, True])
@pytest.mark.parametrize("parallel", [1, 5, 1000])
@pytest.mark.parametrize("extra", [0, 1, 2, 7, 23])
def test_a_budget_is_spent_exactly_and_ends_in_a_confirmation(has_baseline, parallel, extra):
    budget = fewest_rounds(has_baseline) + extra
    search = Search(CONDITIONAL, extra, parallel=parallel, has_baseline=has_baseline).run(budget)
    assert search.spent == budget
    assert len(search.trials) >= 2
    assert all(len(samples) >= 2 for samples in search.fresh.values())
    assert (0 in search.fresh) if has_baseline else (len(search.fresh) == 1)


@pytest.mark.full
@pytest.mark.parametrize(("budget", "parallel"), [(1500, 1000), (10_000, 1000)])
def test_a_large_budget_is_spent_exactly(budget, parallel):
    method = "auto" if budget < 10_000 else "random"
    assert Search(BRANIN, method=method, parallel=parallel).run(budget).spent == budget


def test_the_same_state_gives_the_same_steps_and_another_seed_gives_others():
    trials = measured(20)
    before = deepcopy(trials)
    assert steps(trials) == steps(trials)
    assert trials == before
    assert steps([]) != steps([], seed=1)


@pytest.mark.parametrize(("free", "left", "expected"), [(0, 100, 0), (3, 100, 3), (9, 0, 0)])
def test_exploring_fills_the_free_places_and_no_more(free, left, expected):
    assert len(steps(measured(20), free=free, left=left)) == expected


def test_the_model_beats_random_draws():
    assert BRANIN.quality(Search(BRANIN).run(80).winner) > 0.9
    assert FLAGS.quality(Search(FLAGS).run(80).winner) == pytest.approx(1)


def test_a_vast_space_that_is_mostly_excluded_gives_only_allowed_and_new_points():
    problem = Problem(
        "vast",
        [ordered(10**30), ordered(1000), Dimension(Kind.CATEGORY, 500), FLAG],
        lambda position: 1 + position[0] / 10**30,
        1,
        lambda position: position if position[1] % 100 == 7 else None,
    )
    search = Search(problem, parallel=4).run(40)
    positions = [trial.position for trial in search.trials]
    assert search.spent == 40
    assert len(set(positions)) == len(positions)
    assert all(problem.settle(each) and 0 <= each[0] < 10**30 for each in positions)
    assert all(type(value) is int for each in positions for value in each)


@pytest.mark.parametrize("method", ["auto", "random"])
def test_a_small_space_is_used_up_and_the_search_ends_early(method):
    def settle(position):
        return None if position[0] == 3 else (*position[:2], position[2] if position[1] else None)

    problem = Problem("small", [ordered(6), FLAG, ordered(3)], lambda p: 1 + sum(p[:2]), 1, settle)
    search = Search(problem, method=method, parallel=3).run(10_000)
    assert len({trial.position for trial in search.trials}) == len(search.trials) == 20
    assert search.winner == (0, 0, None)
    assert search.spent < 200


def test_a_space_with_one_point_confirms_it():
    search = Search(Problem("one", [ordered(1)], lambda _: 1, 1), has_baseline=False).run(50)
    assert search.winner == (0,)


def test_a_search_in_which_everything_fails_explores_and_has_no_winner():
    search = Search(replace(BRANIN, value=lambda _: None), has_baseline=False).run(40)
    assert len(search.trials) > 30
    assert not search.fresh


def test_failures_teach_the_search():
    problem = Problem("cliff", [SHARE] * 2, lambda p: None if p[0] > 0.5 else bowl(p), 1)
    late = Search(problem, parallel=4).run(80).trials[-30:]
    assert sum(trial.failed for trial in late) < 8


@pytest.mark.parametrize("flaw", [{"failed": True}, {"bound": -9.0}])
def test_a_failed_or_stopped_trial_never_wins_and_is_not_confirmed_as_a_baseline(flaw):
    trials = [Trial((999,), [-9.0], **flaw), *measured(20)]
    assert steps(trials, baseline=0, left=3) == [Repeat(1, 3, confirms=True)]


def test_a_baseline_outside_the_space_is_compared_and_can_win():
    slow, fast = Trial(None, [5.0]), Trial(None, [0.0])
    assert steps([slow, *measured(20)], baseline=0, left=5) == [(1, 3, True), (0, 2, True)]
    assert steps([fast, *measured(20)], baseline=0, left=5) == [(0, 5, True)]


def test_the_confirmation_waits_for_pending_rounds_and_is_the_last_step():
    assert steps([*measured(20), Trial((1,), [], pending=1)], left=3) == []
    assert steps([*measured(20), Trial((1,), [0.0], confirming=3)]) == []


def test_a_lucky_single_sample_loses_to_a_leader_that_has_proved_itself():
    rng = Random(0)
    trials = [Trial((level * 20,), [1 + level / 50 + rng.gauss(0, 0.1)]) for level in range(1, 40)]
    trials += [Trial((0,), [0.7, 0.9] * 5), Trial((500,), [0.79])]
    assert steps(trials, left=3) == [Repeat(39, 3, confirms=True)]


def test_without_noise_the_best_measured_point_wins_and_the_race_is_cut_short():
    search = Search(Noiseless("exact", [SHARE] * 2, bowl, 1), parallel=4).run(90)
    assert search.spent == 90
    assert search.winner == min((trial.position for trial in search.trials), key=bowl)
    assert sum(len(trial.costs) - 1 for trial in search.trials) <= 3


@pytest.mark.parametrize(
    "value",
    [
        lambda p: 0.0,
        lambda p: 1e308 if p[0] > 0.6 else bowl(p) - 5,
        lambda p: -1e308 if p[0] > 0.8 else 1e308,
        lambda p: 1e-300 * bowl(p),
    ],
    ids=["constant", "outliers", "extremes", "tiny"],
)
def test_costs_of_any_size_are_searched(value):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):  # numpy's overflows
        search = Search(Noiseless("odd", [SHARE] * 2, value, 1), parallel=4).run(40)
    assert search.spent == 40
    assert value(search.winner) == min(value(trial.position) for trial in search.trials)


def test_a_raised_budget_explores_on():
    search = Search(CONDITIONAL).run(50)
    for index, samples in search.fresh.items():
        search.trials[index].costs += samples
        search.trials[index].confirming = 0
    search.fresh, before = {}, len(search.trials)
    assert search.run(70).spent == 70
    assert len(search.trials) >= before + 8


def test_proposals_keep_away_from_pending_trials():
    trials = [Trial((share / 11, 0.5), [abs(share - 5) / 5]) for share in range(12)]
    (first,) = steps(trials, BRANIN, free=1)
    (second,) = steps([*trials, Trial(first.position, [], pending=1)], BRANIN, free=1, spent=12)
    assert isinstance(second, Explore)
    assert sum(abs(a - b) for a, b in zip(first.position, second.position, strict=True)) > 0.03


def test_slots_stay_busy_until_the_race():
    assert Search(FLAGS, method="random").run(100).busy_until_race > 0.99


def test_importing_the_schedule_loads_no_numerical_library():
    modules = "prefect_sweep.core.search.schedule, prefect_sweep.core.analysis.effects"
    code = f"import sys, {modules}; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
