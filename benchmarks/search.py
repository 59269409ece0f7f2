"""Measures searches in a simulation, beside random search and Optuna's default sampler.

    python -m benchmarks.search --tables DIR

DIR holds measured tuning spaces as CSV files (`search_problems.table`). Every job counts against
the budget: ours spends some on its baseline, its race and its confirmation, and the others none.
"""

import argparse
import math
import multiprocessing
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from statistics import fmean, median

import psutil

from benchmarks.search_problems import (
    BRANIN,
    CONDITIONAL,
    FLAGS,
    FLAGS_THAT_MATTER,
    HARTMANN,
    Problem,
    table,
)
from benchmarks.search_simulation import PARALLEL, Search, optuna_search, random_search
from prefect_sweep.core.analysis.effects import effects
from prefect_sweep.core.analysis.statistics import Scale
from prefect_sweep.core.search.domain import Position, Trial
from prefect_sweep.core.search.schedule import next_steps

SEEDS = 20
_COVERAGE_SEARCHES = 2000
_FINISHED = 2000
_SETTLE_SECONDS = 0.0003  # what `settle` takes in a real space; here it takes next to nothing


def figures(tables: Path | None = None, seeds: int = SEEDS) -> Iterator[str]:
    problems = [table(path) for path in sorted(tables.glob("*.csv"))] if tables else []
    searches: list[Search] = []
    if problems:
        for budget in (100, 200):
            yield from _tables(problems, budget, seeds, searches)
    else:
        yield "no tables were given, so only the functions are searched"
    for problem in (BRANIN, HARTMANN, CONDITIONAL, FLAGS):
        yield f"{problem.name}, 100 jobs: {_spell(_compare(problem, 100, seeds, searches))}"
    leading = sum(_flags_lead(search) for search in searches if search.problem is FLAGS)
    yield f"the five flags lead the effects in {leading} of {seeds} searches"
    yield from _coverage(searches)
    yield from _busy(searches)
    # A process of its own, so that its memory holds nothing else.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield from process.submit(_proposing, tables).result()


def _tables(
    problems: Sequence[Problem], budget: int, seeds: int, searches: list[Search]
) -> Iterator[str]:
    rows = []
    for problem in problems:
        rows.append(_compare(problem, budget, seeds, searches))
        yield f"{problem.name}, {budget} jobs: {_spell(rows[-1])}"
    means = [fmean(column) for column in zip(*rows, strict=True)]
    yield f"mean of the tables, {budget} jobs: {_spell(means)}"


def _compare(problem: Problem, budget: int, seeds: int, searches: list[Search]) -> list[float]:
    """Returns the median quality of each method's winner, and adds our searches to `searches`."""
    ours = [Search(problem, seed).run(budget) for seed in range(seeds)]
    searches += ours
    winners = [[search.winner for search in ours]]
    for other in (optuna_search, random_search):
        winners.append([other(problem, budget, seed) for seed in range(seeds)])
    return [median(map(problem.quality, own)) for own in winners]


def _spell(qualities: Sequence[float]) -> str:
    return "ours {:.3f}, Optuna {:.3f}, random {:.3f}".format(*qualities)


def _flags_lead(search: Search) -> bool:
    names = [str(index) for index in range(len(FLAGS.dimensions))]
    samples = [(trial.position, cost) for trial in search.trials for cost in trial.costs]
    points = [dict(zip(names, position, strict=True)) for position, _ in samples]
    found = effects(points, [cost for _, cost in samples], names)
    return {int(each.parameter) for each in found[:5] if each.share} == set(FLAGS_THAT_MATTER)


def _coverage(searches: Sequence[Search]) -> Iterator[str]:
    """Telling 93.5% from 95% takes thousands of searches, so those propose at random."""
    many = [Search(CONDITIONAL, seed, "random").run(100) for seed in range(_COVERAGE_SEARCHES)]
    for name, own in (("above", searches), ("with `method: random`", many)):
        covered = [
            _covers(each) for each in own if len(each.fresh) > 1 and each.problem.optimum > 0
        ]
        share = f"{fmean(covered):.1%} of {len(covered):,} searches {name}"
        yield f"the winner's interval covers its true speedup in {share}"


def _covers(search: Search) -> bool:
    winner, baseline = (
        Scale.LOGARITHMIC.moments([math.exp(cost) for cost in costs])
        for costs in search.fresh.values()
    )
    speedup = Scale.LOGARITHMIC.gap(baseline, winner)
    truth = search.problem.value(search.trials[0].position) / search.problem.value(search.winner)
    return speedup.low <= truth <= speedup.high


def _busy(searches: Sequence[Search]) -> Iterator[str]:
    for budget in sorted({search.spent for search in searches}):
        own = [search for search in searches if search.spent == budget]
        until_race = [search.busy_until_race for search in own]
        whole = median(search.busy for search in own)
        yield (
            f"busy slots, {budget} jobs: {median(until_race):.0%} until the race (the least: "
            f"{min(until_race):.0%}), and {whole:.0%} with the race and the confirmation"
        )


def _proposing(tables: Path | None) -> list[str]:
    problems = [table(path) for path in sorted(tables.glob("*.csv"))] if tables else []
    lines = [_time_proposals(problem) for problem in (*problems, HARTMANN, FLAGS)]
    return [*lines, f"that process holds {psutil.Process().memory_info().rss / 1e6:.0f} MB"]


def _time_proposals(problem: Problem) -> str:
    """Asks for one point at a time, which is the worst case, with all other slots busy."""
    trials: list[Trial] = []
    rng = Random(0)

    def propose(count: int) -> list[Position]:
        limits = {"spent": len(trials), "left": 1000, "free": count, "parallel": 100}
        seed = rng.getrandbits(32)
        steps = next_steps(problem, trials, baseline=None, seed=seed, method="auto", **limits)
        return [step.position for step in steps]

    while len(trials) < _FINISHED:
        for position in propose(100):
            cost = problem.measure(position, rng)
            trials.append(Trial(position, [] if cost is None else [cost], failed=cost is None))
    trials += [Trial(position, [], pending=1) for position in propose(PARALLEL - 1)]
    settled, settle = [], problem.settle
    problem.settle = lambda position: settled.append(position) or settle(position)
    calls, began = 50, time.process_time()
    for _ in range(calls):
        assert propose(1)
    own = (time.process_time() - began) / calls
    settling = len(settled) / calls * _SETTLE_SECONDS
    return (
        f"a proposal after {_FINISHED:,} points of {problem.name}: {own * 1e3:.0f} ms of CPU, "
        f"and {len(settled) / calls:.0f} to settle, or {(own + settling) * 1e3:.0f} ms"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=Path, help="a directory of measured spaces")
    parser.add_argument("--seeds", type=int, default=SEEDS)
    for figure in figures(**vars(parser.parse_args())):
        print(figure, flush=True)
