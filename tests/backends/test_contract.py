"""What every backend must do, asked of it directly."""

import os
import time
from dataclasses import replace
from importlib import import_module

import pytest

from prefect_sweep.backends import registry
from prefect_sweep.backends.base import Rejected
from prefect_sweep.backends.batch import Batch, Member, new_token
from prefect_sweep.backends.connect import connect, workspace_of
from prefect_sweep.backends.environment import Environment, capture
from prefect_sweep.backends.transport import routes
from prefect_sweep.backends.workspace import Awaited, FenceRequest, Limits
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.jobs.verdict import Presence
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.node import ownership
from prefect_sweep.planning.load import load
from tests.harness import wait_until

pytestmark = pytest.mark.backends(
    "local", "slurm", "condor", "ray", "slurm-ssh", "spool", full="condor"
)


class Subject:
    """Two jobs: one batch, or one each where a batch holds no more."""

    def __init__(self, user, config, command, request=None):
        self.config = load({"command": "x", "backend": config}, None).backend
        self.start_anew()
        request = replace(request or Request(), transfer=self.config.transfers_files)
        remote = str(user.directory / "cluster") if "ssh" in config else None
        recipe = Recipe([], None, f"{user.count}; {command}", None, {}, None, [], {})
        size = min(2, self.backend.site().max_batch)
        schedd = self.backend.begin_run()
        ownership.create(user.home)
        self.locations = []  # each job's batch, and its index there
        for first in range(0, 2, size):
            batch = Batch(new_token(), str(user.home), request, size, time.time(), schedd, remote)
            members = [Member(first + index, 1, 1, recipe) for index in range(size)]
            self.files.write(
                batch, members, Limits(largest=2**20), self.backend.render(batch, members)
            )
            self.locations += [(batch, index) for index in range(size)]
        self.members = {batch: dict.fromkeys(range(size)) for batch, _ in self.locations}

    def start_anew(self):
        """Connects again as another process would, which remembers nothing."""
        backend = import_module(f"{registry.BACKENDS[self.config.type]}.backend")
        for function in (*vars(backend).values(), *vars(routes).values()):
            if hasattr(function, "cache_clear"):
                function.cache_clear()
        self.backend = connect(self.config, capture([]))
        self.files = workspace_of(self.config, self.backend)

    def submit(self):
        receipts = [self.backend.submit(batch, Environment(os.environ)) for batch in self.members]
        return [native_id for receipt in receipts for native_id in receipt.native_ids]

    def active(self):
        """Returns the scheduler's id of each active job, which it must find by the token alone."""

        def answered():
            seen = self.backend.observe(self.members).statuses
            if any(status.presence is Presence.NOT_ASKED for status in seen.values()):
                return None
            return [seen]  # in a list, so that an empty answer ends the wait too

        [statuses] = wait_until(answered)
        native_ids = {}
        for job, (batch, member) in enumerate(self.locations):
            status = statuses.get((batch.token, member))
            if status and status.presence is Presence.ACTIVE:
                native_ids[job] = status.native_id
        return native_ids

    def cancel(self, job, native_id):
        batch, member = self.locations[job]
        self.backend.cancel({batch: {member: native_id}})

    def record(self, job):
        batch, member = self.locations[job]
        self.files.sync({batch: [Awaited(member, job, 1, 0, True, list)]}, 2**20)
        return self.files.record(batch, member, 0)

    def fence(self, job):
        return self.files.fence([FenceRequest(*self.locations[job], [0], unseen=True)]) == [True]


def test_a_batch_is_found_by_its_token_and_each_member_leaves_a_record(user, backend):
    subject = Subject(user, backend, f"{user.gate}; exit $SWEEP_JOB_ID")
    assert subject.active() == {}
    native_ids = subject.submit()
    subject.start_anew()
    assert subject.active() == dict(enumerate(native_ids))
    user.open_gate()
    wait_until(lambda: not subject.active())
    assert [subject.record(member).outcome.exit_code for member in (0, 1)] == [0, 1]


def test_cancelling_one_member_spares_the_other(user, backend):
    subject = Subject(user, backend, user.gate)
    first, _ = subject.submit()
    wait_until(lambda: len(user.executions()) == 2)
    subject.cancel(0, first)
    wait_until(lambda: list(subject.active()) == [1])
    subject.cancel(0, first)
    assert list(subject.active()) == [1]


def test_a_fenced_member_and_a_second_copy_do_nothing(user, backend):
    subject = Subject(user, backend, "true")
    assert subject.fence(1)
    # With HTCondor's file transfer, nothing can tell a second copy from the first.
    for _ in range(1 if backend["type"] == "htcondor" and subject.config.transfers_files else 2):
        subject.submit()
        wait_until(lambda: not subject.active())
    assert user.executions() == {0: 1}
    assert not subject.fence(0)
    assert subject.fence(1)


def test_an_impossible_request_is_rejected(user, backend):
    request = Request(nodes=2) if backend["type"] in ("htcondor", "ray") else Request(gpus=999)
    with pytest.raises(Rejected):
        Subject(user, backend, "true", request).submit()


def test_runs_that_reach_a_scheduler_in_the_same_way_share_one_backend(user, backend):
    subject = Subject(user, backend, "true")
    assert connect(subject.config.model_copy(), capture([])) is subject.backend
