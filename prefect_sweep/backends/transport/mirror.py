"""Keeps a run's directory here in step with the one on the cluster, in a few round trips."""

import io
import os
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from prefect_sweep.backends import workspace
from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.batch import Batch, Member
from prefect_sweep.backends.transport.ssh import Connection
from prefect_sweep.backends.workspace import Awaited, Claim, Limits, Workspace
from prefect_sweep.core.errors import SweepError
from prefect_sweep.node import archive, layout, ownership, script_files
from prefect_sweep.node.metrics import SEARCHED_BYTES
from prefect_sweep.node.outputs import elsewhere_listing
from prefect_sweep.node.templates import template

_LOGS = (layout.STDOUT, layout.STDERR, layout.STEPS)
_TAKEN = re.compile(rf"([0-9]+\.0\.{layout.TAKEN}) (.*)")
_THINNED = 77  # an exit status of the upload


class Mirror(Workspace):
    fetches = True

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        self._sent: set[Path] = set()  # snapshots that are known to be on the cluster
        self._full: dict[str, bool] = {}  # by run directory, as of the latest download

    def _script(self, name: str, roots: Iterable[str] = (), **values: object) -> list[str]:
        with self._connection.call(_render(name, roots, **values)) as answer:
            reply = answer.reply()
        if reply.status != 0:
            raise self._trouble(reply.complaint)
        return reply.stdout.splitlines()

    def _trouble(self, said: str) -> SweepError:
        return SweepError(
            f"cannot use the work directory on {self._connection.host}: {said}. "
            "Mend that, then run the same command again; nothing is lost."
        )

    def write(
        self, batch: Batch, members: Sequence[Member], limits: Limits, files: Mapping[str, str]
    ) -> None:
        super().write(batch, members, limits, files)
        snapshots = _snapshots(batch, members)
        known = {path for path in snapshots if batch.there.root / path in self._sent}
        if not self._upload(batch, members, snapshots, known):
            self._upload(batch, members, snapshots, set())
        self._sent.update(batch.there.root / path for path in snapshots)
        if batch.notice:
            batch.notice.rmdir()

    def _upload(
        self, batch: Batch, members: Sequence[Member], snapshots: dict[Path, int], known: set[Path]
    ) -> bool:
        """False, with nothing written, if one of the `known` snapshots has lost files since."""
        root, remote = Path(batch.root), Path(batch.there.root)
        unknown = {path: files for path, files in snapshots.items() if path not in known}
        if unknown:
            whole = self._script("ssh_present.sh.j2", root=remote, snapshots=unknown)
            present = {path for at, path in enumerate(unknown) if str(at) in whole}
            unknown = {path: files for path, files in unknown.items() if path not in present}
        mendable = unknown | {batch.scripts.relative_to(root): len(script_files.for_jobs())}
        parts = [*mendable, *(p.relative_to(root) for p in (batch.directory, batch.notice) if p)]

        def pack(file: IO[bytes]) -> None:
            with tarfile.open(fileobj=file, mode="w|", format=tarfile.GNU_FORMAT) as packed:
                for part in (Path(ownership.MARKER), *parts):
                    packed.add(root / part, str(part))

        script = _render(
            "ssh_upload.sh.j2",
            [remote],
            root=remote,
            marker=ownership.MARKER,
            relied_on={path: snapshots[path] for path in known},
            thinned=_THINNED,
            mendable=mendable,
            parts=parts,
            empty=workspace.needed_checkpoints(".", batch, members),
        )
        with self._connection.call(script, pack, root) as answer:
            if answer.status not in (0, _THINNED):
                raise self._trouble(answer.reply().complaint)
            return answer.status == 0

    def discard(self, batch: Batch) -> None:
        super().discard(batch)
        with suppress(SweepError):  # it holds nothing that could run
            self._script("ssh_remove.sh.j2", directory=batch.there.directory, marker="submit.sh")

    def remove(self, remote: str) -> None:
        self._script("ssh_remove.sh.j2", directory=remote, marker=ownership.MARKER)

    def fence(self, claims: Sequence[Claim]) -> list[bool]:
        if not claims:
            return []
        roots = {claim.batch.there.root for claim in claims}
        return [line == "taken" for line in self._script("ssh_fence.sh.j2", roots, claims=claims)]

    def is_full(self, batch: Batch) -> bool:
        return self._full.get(batch.root, False)

    def sync(self, awaited: Mapping[Batch, Sequence[Awaited]], largest: int) -> None:
        listed: dict[str, set[str]] = {batch.token: set() for batch in awaited}
        for line in self._script("ssh_list.sh.j2", batches=awaited):
            token, _, name = line.partition(" ")
            listed.get(token, set()).add(name)
        for root in {batch.root for batch in awaited}:
            batches = {batch: awaited[batch] for batch in awaited if batch.root == root}
            self._fetch(root, batches, listed, largest)

    def _fetch(
        self,
        root: str,
        batches: Mapping[Batch, Sequence[Awaited]],
        listed: Mapping[str, set[str]],
        largest: int,
    ) -> None:
        attempts: dict[str, Awaited] = {}
        files: list[str] = []
        for batch, members in batches.items():
            batch.directory.mkdir(parents=True, exist_ok=True)
            directory, known = batch.directory.relative_to(root), self.listing(batch)
            there = workspace.listing_of(listed[batch.token])
            _copy_claims(batch, listed[batch.token], there.claims - known.claims)
            for each in members:
                restarts = list(_news(batch, each, there, known))
                for restart in restarts:
                    path = layout.attempt_directory(".", each.job, each.first_attempt + restart)
                    attempts[str(Path(path))] = each
                    if (each.member, restart) in there.exits:
                        files.append(f"{directory}/{each.member}.{restart}.{layout.EXIT}")
                if restarts:
                    files.append(f"{directory}/{each.member}.{layout.LOG}")
        if attempts:
            self._download(next(iter(batches)), attempts, files, largest)

    def _download(
        self, of: Batch, attempts: Mapping[str, Awaited], files: Sequence[str], largest: int
    ) -> None:
        root, asked = Path(of.root), [*attempts, *files]
        script = _render("ssh_download.sh.j2", [of.there.root], root=of.there.root, largest=largest)
        names = "".join(f"{name}\0" for name in asked).encode()
        with self._connection.call(script, lambda file: file.write(names), root) as answer:
            if answer.status != 0:
                raise self._trouble(answer.stderr.strip() or f"exit status {answer.status}")
            self._full[of.root] = answer.file.readline() == b"full\n"
            large = os.fsdecode(answer.file.read(int(answer.file.readline())))
            self._note_large(of, attempts, large.split("\0")[:-1])
            try:
                archive.unpack(answer.file, root, asked)
            except tarfile.TarError as error:
                raise Unreachable(
                    f"the files from {self._connection.host} are damaged: {error}"
                ) from None

    def _note_large(self, of: Batch, attempts: Mapping[str, Awaited], large: Iterable[str]) -> None:
        """Lists the files that stay. Of logs and metric files the end comes all the same."""
        left: dict[str, list[str]] = {}
        ends: dict[Path, int] = {}
        for entry in large:
            size, _, name = entry.partition(" ")
            parts = Path(name).parts
            attempt, inside = "/".join(parts[:4]), Path(*parts[4:])
            if attempt not in attempts or ".." in parts:
                continue
            measured = (Path(layout.WORK, file) for file in attempts[attempt].metric_files())
            read = inside in map(Path, _LOGS) or inside in measured
            if read:
                ends[Path(name)] = max(0, int(size) - SEARCHED_BYTES) // 4 * 4
            if inside.is_relative_to(layout.WORK) and not (read and ends[Path(name)] == 0):
                left.setdefault(attempt, []).append(str(inside.relative_to(layout.WORK)))
        for attempt, names in left.items():
            _put(Path(of.root, attempt, layout.ELSEWHERE), elsewhere_listing(names))
        for file, offset in ends.items():
            remote = Path(of.there.root, file)
            end = self._connection.read({remote: offset}, SEARCHED_BYTES + 4)
            _put(Path(of.root, file), end.get(remote, b""))


def _render(name: str, roots: Iterable[str | Path], **values: object) -> str:
    """`roots` are the directories of runs that the script may have to make."""
    return template("backends/transport/ssh_files.sh.j2").render(roots=roots) + template(
        f"backends/transport/{name}"
    ).render(**values)


def _snapshots(batch: Batch, members: Sequence[Member]) -> dict[Path, int]:
    """How many files each has, by its path in the run's directory."""
    counts = {
        digest: member.recipe.file_counts.get(digest)
        for member in members
        for digest in member.recipe.snapshots
    }
    snapshots = {}
    for digest, files in sorted(counts.items()):
        if files is None:  # an older recipe does not say
            here = layout.inputs_directory(batch.root, digest)
            files = sum(len(names) for _, _, names in os.walk(here))
        snapshots[layout.inputs_directory(".", digest)] = files
    return snapshots


def _copy_claims(batch: Batch, listed: Iterable[str], new: Iterable[tuple[int, int]]) -> None:
    for member, restart in new:
        with suppress(FileExistsError):
            (batch.directory / f"{member}.{restart}.{layout.CLAIM}").mkdir()
    for match in filter(None, map(_TAKEN.fullmatch, listed)):
        _put(batch.directory / match[1], match[2].encode())


def _put(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    archive.replace_file(path, io.BytesIO(content))


def _news(
    batch: Batch, member: Awaited, there: workspace.BatchListing, known: workspace.BatchListing
) -> Iterator[int]:
    """The restarts of a member whose files are whole by now, and not here yet."""
    if batch.request.transfer and not member.over:
        return
    for restart in range(max(member.restart, there.restarts.get(member.member, 0)) + 1):
        key = member.member, restart
        if (member.incomplete or key not in known.exits) and (
            key in there.exits or (member.over and restart == member.restart)
        ):
            yield restart
