"""What every backend must do, asked of it directly."""

import os
import time

import pytest

from prefect_sweep.backends import connect
from prefect_sweep.backends.base import Batch, Rejected, new_token
from prefect_sweep.backends.environment import capture
from prefect_sweep.backends.workspace import Member, Timing, Workspace
from prefect_sweep.core.backend_config import to_backend
from prefect_sweep.core.expansion import Recipe
from prefect_sweep.core.request import Request
from prefect_sweep.core.verdict import Presence
from tests.harness import wait_until

FILES = Workspace()


class Subject:
    def __init__(self, user, config, command, size=2, request=None):
        self.backend = connect(to_backend(config), capture([]))
        self.batch = Batch(new_token(), str(user.home), request or Request(), size, time.time())
        recipe = Recipe([], None, f"{user.count}; {command}", None, {}, None, [], {})
        members = [Member(job, 1, 1, recipe) for job in range(size)]
        FILES.write(self.batch, members, Timing(), self.backend.render(self.batch))

    def submit(self):
        return self.backend.submit(self.batch, os.environ)

    def active(self, backend=None):
        """Found by the token alone."""
        members = {self.batch: dict.fromkeys(range(self.batch.size))}
        sightings = (backend or self.backend).observe(members).sightings
        return {m: s.native_id for (_, m), s in sightings.items() if s.presence is Presence.ACTIVE}


def test_a_batch_is_found_by_its_token_and_each_member_leaves_a_record(user, backend):
    subject = Subject(user, backend, f"{user.gate}; exit $SWEEP_JOB_ID")
    assert subject.active() == {}
    receipt = subject.submit()
    newcomer = connect(to_backend(backend), capture([]))
    if backend["type"] == "local":
        newcomer = type(newcomer)()
    assert subject.active(newcomer) == dict(enumerate(receipt.native_ids))
    user.open_gate()
    wait_until(lambda: not subject.active())
    assert [FILES.record(subject.batch, member, 0).outcome.exit_code for member in (0, 1)] == [0, 1]


def test_cancelling_one_member_spares_the_other(user, backend):
    subject = Subject(user, backend, user.gate)
    first, _ = subject.submit().native_ids
    wait_until(lambda: len(user.executions()) == 2)
    subject.backend.cancel({subject.batch: {0: first}})
    wait_until(lambda: list(subject.active()) == [1])
    subject.backend.cancel({subject.batch: {0: first}})
    assert list(subject.active()) == [1]


def test_a_second_copy_and_a_fenced_member_do_nothing(user, backend):
    subject = Subject(user, backend, "true")
    assert FILES.fence(subject.batch, 1, 0)
    for _ in range(2):
        subject.submit()
        wait_until(lambda: not subject.active())
    assert user.executions() == {0: 1}
    assert not FILES.fence(subject.batch, 0, 0)
    assert FILES.fence(subject.batch, 1, 0)


def test_an_impossible_request_is_rejected(user, backend):
    with pytest.raises(Rejected):
        Subject(user, backend, "true", request=Request(gpus=999)).submit()
