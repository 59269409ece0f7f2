"""What every backend must do, asked of it directly."""

import os
import time
from dataclasses import replace

import pytest

from prefect_sweep import backends
from prefect_sweep.backends import connect, workspace, workspace_of
from prefect_sweep.backends.base import Batch, Member, Rejected, new_token
from prefect_sweep.backends.environment import Environment, capture
from prefect_sweep.backends.workspace import Awaited, Claim, Limits
from prefect_sweep.core.backend_config import to_backend, transfers_files
from prefect_sweep.core.expansion import Recipe
from prefect_sweep.core.request import Request
from prefect_sweep.core.verdict import Presence
from tests.conftest import BACKENDS
from tests.harness import wait_until

pytestmark = pytest.mark.backends(*BACKENDS)


class Subject:
    def __init__(self, user, config, command, request=None):
        self.config = to_backend(config)
        self.backend, self.files = connect(self.config, capture([])), workspace_of(self.config)
        request = replace(request or Request(), transfer=transfers_files(self.config))
        remote = str(user.directory / "cluster") if "ssh" in config else None
        schedd = self.backend.schedd()
        self.batch = Batch(new_token(), str(user.home), request, 2, time.time(), schedd, remote)
        recipe = Recipe([], None, f"{user.count}; {command}", None, {}, None, [], {})
        members = [Member(job, 1, 1, recipe) for job in range(2)]
        workspace.create(user.home)
        self.files.write(self.batch, members, Limits(), self.backend.render(self.batch, members))

    def submit(self):
        return self.backend.submit(self.batch, Environment(os.environ))

    def active(self):
        """Found by the token alone."""
        members = {self.batch: dict.fromkeys(range(self.batch.size))}

        def answered():
            seen = self.backend.observe(members).sightings
            return all(s.presence is not Presence.NOT_ASKED for s in seen.values()) and [seen]

        [sightings] = wait_until(answered)
        return {m: s.native_id for (_, m), s in sightings.items() if s.presence is Presence.ACTIVE}

    def record(self, member):
        self.files.sync({self.batch: [Awaited(member, member, 1, 0, True, list)]}, 2**20)
        return self.files.record(self.batch, member, 0)

    def fence(self, member):
        return self.files.fence([Claim(self.batch, member, [0])]) == [True]

    def start_anew(self):
        """As another process would, which remembers nothing."""
        for cached in filter(lambda f: hasattr(f, "cache_clear"), vars(backends).values()):
            cached.cache_clear()
        self.backend = connect(self.config, capture([]))


def test_a_batch_is_found_by_its_token_and_each_member_leaves_a_record(user, backend):
    subject = Subject(user, backend, f"{user.gate}; exit $SWEEP_JOB_ID")
    assert subject.active() == {}
    receipt = subject.submit()
    subject.start_anew()
    assert subject.active() == dict(enumerate(receipt.native_ids))
    user.open_gate()
    wait_until(lambda: not subject.active())
    assert [subject.record(member).outcome.exit_code for member in (0, 1)] == [0, 1]


def test_cancelling_one_member_spares_the_other(user, backend):
    subject = Subject(user, backend, user.gate)
    first, _ = subject.submit().native_ids
    wait_until(lambda: len(user.executions()) == 2)
    subject.backend.cancel({subject.batch: {0: first}})
    wait_until(lambda: list(subject.active()) == [1])
    subject.backend.cancel({subject.batch: {0: first}})
    assert list(subject.active()) == [1]


def test_a_fenced_member_and_a_second_copy_do_nothing(user, backend):
    subject = Subject(user, backend, "true")
    assert subject.fence(1)
    # Only a node that sees the work directory can tell that it is a second copy.
    for _ in range(1 if subject.batch.request.transfer else 2):
        subject.submit()
        wait_until(lambda: not subject.active())
    assert user.executions() == {0: 1}
    assert not subject.fence(0)
    assert subject.fence(1)


def test_an_impossible_request_is_rejected(user, backend):
    request = Request(nodes=2) if backend["type"] == "htcondor" else Request(gpus=999)
    with pytest.raises(Rejected):
        Subject(user, backend, "true", request).submit()
