"""What the parts of a driver's step share, and the two guards that contain its errors.

`working_on` keeps an error in one run from stopping the others. `asking` keeps a scheduler that
does not answer from changing any job's state.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.driver import timing
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.lease_keeper import LeaseKeeper
from prefect_sweep.driver.throttle import Throttle
from prefect_sweep.store.faults import StoreUnavailable
from prefect_sweep.store.runs import LeaseLost, Run

# The runs to move on, by their ids, each with whether its waiting jobs may be submitted.
Wanted = Mapping[int, bool]


@dataclass
class StepReport:
    """What a step did, for the loop that decides when to take the next."""

    changed: bool = False
    in_a_hurry: bool = False  # whether a core of this machine may stand idle until the next step
    errors: dict[int, Exception] = field(default_factory=dict)  # by run; each ends its driving


@dataclass
class DriverState:
    """What one driver knows between and during its steps. None of it is stored."""

    context: DriverContext
    leases: LeaseKeeper
    owner: str
    target: str
    patient: bool  # whether it waits for a silent scheduler, or reports that at once
    throttle: Throttle = field(default_factory=Throttle)
    site: Site | None = None  # None until the scheduler has answered once
    paused: str | None = None  # why the backend wants nothing submitted for now
    broken: set[int] = field(default_factory=set)  # runs that have had an error
    # Of the present step:
    runs: list[Run] = field(default_factory=list)  # those whose lease it holds
    report: StepReport = field(default_factory=StepReport)

    @contextmanager
    def working_on(self, run: Run) -> Iterator[None]:
        """Swallows any error and reports it as this run's, so that the other runs go on."""
        try:
            yield
        except LeaseLost:
            self.leases.forget(run.id)
        except StoreUnavailable:
            raise  # which is every run's trouble
        except Exception as error:  # also one that we did not foresee
            self.report.errors[run.id] = error
            self.broken.add(run.id)

    @contextmanager
    def asking(self, kind: str) -> Iterator[None]:
        """Swallows `Unreachable`. Job states stay as they are; after `max_outage`, every run fails.

        `kind` names the call, since a scheduler can answer one kind and lose every other.
        """
        outage = self.throttle.outage
        try:
            yield
        except Unreachable as error:
            patience = 0.0
            if self.patient and self.runs:
                patience = min(timing.longest_outage(run.backend) for run in self.runs)
            if outage.failed(error, self.context.clock(), patience, kind):
                gave_up = SweepError(
                    f"the scheduler does not answer: {error}. Nothing is lost; "
                    "when it is back, run the same command again."
                )
                self.report.errors |= {run.id: gave_up for run in self.runs}
        else:
            outage.answered(kind)
