"""Runs searches against a simulated cluster, on which jobs end one by one and out of order."""

import heapq
import math
from collections import deque
from dataclasses import dataclass, field
from random import Random

import numpy as np

from benchmarks.search_problems import Problem
from prefect_sweep.core.search.domain import Kind, Position, Trial
from prefect_sweep.core.search.draws import draw_untried
from prefect_sweep.core.search.schedule import Explore, Method, Repeat, next_steps

PARALLEL = 16


class Cluster:
    """Slots, and a queue for them. Jobs last from 1 to 10 units of time."""

    def __init__(self, slots: int, rng: Random) -> None:
        self.now = 0.0
        self._worked = 0.0  # the time that all slots have worked
        self._slots = slots
        self._rng = rng
        self._waiting: deque[object] = deque()
        self._running: list[tuple[float, object]] = []

    def __len__(self) -> int:
        return len(self._waiting) + len(self._running)

    def busy_share(self) -> float:
        return self._worked / self.now / self._slots if self.now else 0.0

    def submit(self, job: object) -> None:
        self._waiting.append(job)

    def next_to_end(self) -> object:
        while self._waiting and len(self._running) < self._slots:
            end = self.now + 10 ** self._rng.random()
            heapq.heappush(self._running, (end, self._waiting.popleft()))
        end, job = heapq.heappop(self._running)
        self._worked += (end - self.now) * (len(self._running) + 1)
        self.now = end
        return job


@dataclass
class Search:
    """One of our searches. Its baseline, if it has one, is its first trial."""

    problem: Problem
    seed: int = 0
    method: Method = "auto"
    parallel: int = PARALLEL
    has_baseline: bool = True
    trials: list[Trial] = field(default_factory=list)
    spent: int = 0
    fresh: dict[int, list[float]] = field(default_factory=dict)  # by trial, the winner's first
    busy: float = 0.0  # the share of slots that worked, from start to end
    busy_until_race: float = 0.0  # the same, until a trial was first repeated

    @property
    def winner(self) -> Position:
        return self.trials[next(iter(self.fresh))].position

    def run(self, budget: int) -> "Search":
        rng = Random(f"jobs {self.seed}")
        cluster = Cluster(self.parallel, rng)
        if self.has_baseline and not self.trials:
            self._submit(Explore(_working_position(self.problem, rng)), cluster)
        while True:
            steps = next_steps(
                self.problem,
                self.trials,
                baseline=0 if self.has_baseline else None,
                spent=self.spent,
                left=budget - self.spent,
                free=max(0, self.parallel - len(cluster)),
                parallel=self.parallel,
                seed=self.seed,
                method=self.method,
            )
            for step in steps:
                self._submit(step, cluster)
            if not cluster:
                self.busy = cluster.busy_share()
                return self
            self._end(*cluster.next_to_end(), rng)

    def _submit(self, step: Explore | Repeat, cluster: Cluster) -> None:
        if isinstance(step, Repeat) and not self.busy_until_race:
            self.busy_until_race = cluster.busy_share()
        if isinstance(step, Explore):
            self.trials.append(Trial(step.position, []))
            step = Repeat(len(self.trials) - 1, 1, confirms=False)
        trial = self.trials[step.trial]
        trial.pending += step.rounds
        self.spent += step.rounds
        if step.confirms:
            trial.confirming += step.rounds
            self.fresh[step.trial] = []
        for _ in range(step.rounds):
            cluster.submit((step.trial, step.confirms))

    def _end(self, index: int, confirms: bool, rng: Random) -> None:
        trial = self.trials[index]
        trial.pending -= 1
        cost = self.problem.measure(trial.position, rng)
        if cost is None:
            trial.failed = True
        else:
            (self.fresh[index] if confirms else trial.costs).append(cost)


def _working_position(problem: Problem, rng: Random) -> Position:
    while True:
        (position,) = draw_untried(problem, set(), 1, rng)
        if problem.value(position) is not None:
            return position


def random_search(problem: Problem, budget: int, seed: int) -> Position:
    """Spends every job on a new point, and returns the one that measured best."""
    rng = Random(seed)
    positions = draw_untried(problem, set(), budget, rng)
    costs = {position: problem.measure(position, rng) for position in positions}
    return min((each for each in positions if costs[each] is not None), key=costs.get)


def optuna_search(problem: Problem, budget: int, seed: int) -> Position:
    """The same, with Optuna's default sampler. A failed job is reported as infinitely slow."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    rng = Random(f"jobs {seed}")
    cluster = Cluster(PARALLEL, rng)
    costs: dict[Position, float] = {}
    while cluster or len(costs) < budget:
        while len(cluster) < PARALLEL and len(costs) < budget:
            trial, position = _ask(study, problem, costs, rng)
            costs[position] = math.inf
            cluster.submit((trial.number, trial, position))
        _, trial, position = cluster.next_to_end()
        if (cost := problem.measure(position, rng)) is not None:
            costs[position] = cost
        study.tell(trial, costs[position])
    return min(costs, key=costs.get)


def _ask(study, problem: Problem, tried, rng: Random):
    """In a table, an excluded or tried point is moved to the nearest other, which costs no job."""
    from optuna.trial import TrialState

    trial = study.ask()
    position = _suggest(trial, problem)
    if problem.rows is not None and (position in tried or problem.settle(position) is None):
        study.tell(trial, state=TrialState.FAIL)
        distances = np.abs(problem.rows - np.array(position)).sum(axis=1)
        ties = np.random.default_rng(rng.getrandbits(32)).random(len(distances))
        nearest = (tuple(problem.rows[index].tolist()) for index in np.argsort(distances + ties))
        position = next(row for row in nearest if row not in tried)
        study.enqueue_trial({str(index): level for index, level in enumerate(position)})
        trial = study.ask()
        _suggest(trial, problem)
    return trial, position


def _suggest(trial, problem: Problem) -> Position:
    """Asks only for the active dimensions. A condition must depend on earlier ones."""
    values = [0] * len(problem.dimensions)
    for index, dimension in enumerate(problem.dimensions):
        settled = problem.settle(tuple(values))
        if settled is not None and settled[index] is None:
            continue
        if dimension.kind is Kind.CONTINUOUS:
            values[index] = trial.suggest_float(str(index), 0, 1)
        elif dimension.kind is Kind.ORDERED:
            values[index] = trial.suggest_int(str(index), 0, dimension.size - 1)
        else:
            values[index] = trial.suggest_categorical(str(index), range(dimension.size))
    return problem.settle(tuple(values)) or tuple(values)
