"""Asks a schedd about itself, its pool and our jobs, and tells it to remove or release jobs.

A batch is found there by the attribute `SweepToken`, and never by its name, which is the sweep's
and only for people to read. A site's transform or the job itself may change that attribute too. So
a batch whose id is known is also found by that, if the path of its event log holds the token. The
path keeps an id that a new schedd has given out again from hitting another job.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.batch import Batch, MemberKey, Members
from prefect_sweep.backends.environment import Environment
from prefect_sweep.backends.htcondor import refusals, replies
from prefect_sweep.backends.htcondor.events import Factory, Job
from prefect_sweep.backends.transport.commands import Reply, Transport, in_parts


@dataclass(frozen=True)
class Schedd:
    """The commands for one schedd. Each raises Unreachable if it fails."""

    transport: Transport
    environment: Environment
    name: str | None  # None for the login node's own

    @property
    def naming(self) -> list[str]:
        """The arguments that direct a command to this schedd."""
        return ["-name", self.name] if self.name else []

    def ask(self, program: str, *arguments: str) -> Reply:
        """Runs one of HTCondor's commands, which must succeed."""
        reply = self._run(program, *arguments)
        if reply.status != 0:
            raise refusals.of_command(program, reply)
        return reply

    def read_name(self) -> str:
        """Returns the name that the schedd gives itself."""
        totals = self.ask("condor_q", "-totals").stdout
        if not (name := re.search(r"^-- Schedd: (\S+) :", totals, re.MULTILINE)):
            raise Unreachable("`condor_q -totals` did not name its schedd; set `backend.schedd`")
        return name[1]

    def read_collector(self) -> str:
        """Returns the pool's collector. A site may list several, in any order, so it sorts them."""
        said = self.ask("condor_config_val", "COLLECTOR_HOST").stdout
        return min(said.replace(",", " ").split(), default="")

    def read_owner(self) -> str:
        """Returns the user's name, without characters that would end a ClassAd string."""
        said = self.ask("condor_config_val", "USERNAME").stdout
        return re.sub(r'["\\]', "", said.strip().rpartition("\n")[2])

    def has_several_machines(self) -> bool:
        """Asks two small questions, since a full listing can have a hundred thousand slots."""
        query = ("condor_status", "-limit", "1", "-af", "Machine", "-constraint")
        one = re.sub(r"[^\w.-]", "", self.ask(*query, "true").stdout)
        return bool(self.ask(*query, f'Machine != "{one}"').stdout.strip())

    def jobs(self, members: Members) -> dict[MemberKey, Job]:
        """Returns the jobs of these batches that are in the queue."""
        jobs = [(token, replies.job_of(ad)) for token, ad in self._ads_of(members)]
        return {(token, job.process): job for token, job in jobs}

    def factories(self, members: Members) -> dict[str, Factory]:
        """Returns the factories that these batches have, by token."""
        return {token: replies.factory_of(ad) for token, ad in self._ads_of(members, "-factory")}

    def count_jobs(self, owner: str) -> Counter[str]:
        """Counts a user's jobs that have not ended, by token. Other jobs have an empty one."""
        # Without the owner, an administrator would get everyone's, and at some sites all users do.
        constraint = f'Owner == "{owner}" && JobStatus != 3 && JobStatus != 4'
        ads = self._ads(constraint, ("ClusterId", *replies.TOKEN_ATTRIBUTES))
        return Counter(replies.token_of(ad) for ad in ads)

    def act(self, program: str, members: Members, condition: str) -> None:
        """Runs `condor_rm` or `condor_release` on those members that meet a ClassAd condition."""
        for part in in_parts(_selecting(batch, members[batch]) for batch in members):
            constraint = f"({' || '.join(part)}) && {condition}"
            reply = self._run(program, "-totals", "-constraint", constraint)
            if error := refusals.of_action(program, reply):
                raise error

    def _ads_of(self, members: Members, *options: str) -> list[tuple[str, replies.Ad]]:
        """Returns the ClassAds of these batches, each with its token."""
        clusters = {batch.token: _cluster_of(members[batch]) for batch in members}
        found = []
        for tokens in in_parts(clusters):
            constraint = f'stringListMember(SweepToken, "{",".join(tokens)}")'
            if known := [number for token in tokens if (number := clusters[token])]:
                constraint += f" || member(ClusterId, {classad_list(known)})"
            found += self._ads(constraint, replies.QUEUE_ATTRIBUTES, *options)
        return [(token, ad) for ad in found if (token := replies.token_of(ad)) in clusters]

    def _ads(self, constraint: str, attributes: Collection[str], *options: str) -> list[replies.Ad]:
        query = ["-constraint", constraint, "-json", "-attributes", ",".join(attributes)]
        return replies.ads(self.ask("condor_q", *options, *query))

    def _run(self, program: str, *arguments: str) -> Reply:
        return self.transport.run([program, *self.naming, *arguments], self.environment)


def classad_list(numbers: Collection[int]) -> str:
    """Returns the numbers as a ClassAd list."""
    return "{" + ",".join(map(str, numbers)) + "}"


def _cluster_of(native_ids: Mapping[int, str | None]) -> int | None:
    """Returns HTCondor's number for a batch, if any of its members' ids is known."""
    known = next(filter(None, native_ids.values()), None)
    return int(known.partition(".")[0]) if known else None


def _selecting(batch: Batch, native_ids: Mapping[int, str | None]) -> str:
    """Returns the ClassAd expression that is true of these members of a batch.

    It is also true of the batch's factory, if all the jobs that it has yet to make are among them.
    """
    clause = f'SweepToken == "{batch.token}"'
    if cluster := _cluster_of(native_ids):
        clause = f'({clause} || ClusterId == {cluster} && regexp("{batch.token}", UserLog))'
    if len(native_ids) == batch.size:
        return clause
    last_spared = max(set(range(batch.size)).difference(native_ids))
    factory = f"ProcId is undefined && JobMaterializeNextProcId > {last_spared}"
    return f"{clause} && (member(ProcId, {classad_list(native_ids)}) || {factory})"
