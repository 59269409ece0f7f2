"""Keeps a local copy of a run's directory that lies on a cluster behind SSH.

The driver always reads a directory on this machine. Behind SSH that is a *mirror*: `batch.root` is
the copy and `batch.there.root` the original, which is the only one that nodes see. Each round trip
runs one of the `ssh_*.sh.j2` scripts for many jobs at once.

| When | What travels |
|---|---|
| `write`, before a submit | Up: the batch's files, the node's scripts, snapshots not yet there |
| `sync`, before each look | Down: the names of the claims and exit records of all live batches |
| `sync`, for ended attempts | Down: their directories, the scheduler's logs and the exit records |
| `fence` | Nothing: the fences are made on the cluster |

A large input goes up once, however many snapshots have it. Large files of a shared build come down
with each job, and are then stored once.

A file over `fetch_limit` stays on the cluster, and is listed in the attempt's `elsewhere.txt`. Of
such a log or metric file, the end is fetched all the same.

**The mirror is always late.** Nodes go on writing after each listing, so a file that is here exists
on the cluster, but one that is missing here may exist there too. The driver therefore asks the
scheduler first and syncs afterwards: a job that had ended by then has written its record. And an
exit record is unpacked after the attempt's other files, so a record here means that they have come.

**Claims are taken on the cluster.** A fence works only because the driver and the node race to
create one name on one file system (see workspace.py). A fence in the mirror would stop no node.
Claims in the mirror are mere copies, which tell the driver that a job has begun.

**A round trip that fails** raises Unreachable, or SweepError if the script itself reports trouble.
Its work may be undone, done in part or done, so each script can be repeated. An upload is unpacked
aside, and its parts are renamed into place. A download that broke off has left no exit record
without its files, so the next `sync` fetches those attempts again. The error must reach the driver,
which then judges no job: going on with a stale mirror would call finished jobs lost.
"""

import io
import os
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from prefect_sweep.backends import workspace
from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.batch import Batch, Member
from prefect_sweep.backends.transport.ssh import Connection
from prefect_sweep.backends.workspace import Awaited, FenceRequest, Limits, Workspace
from prefect_sweep.core.errors import SweepError
from prefect_sweep.node import archive, layout, ownership, script_files, shared_files, snapshot
from prefect_sweep.node.metrics import SEARCHED_BYTES
from prefect_sweep.node.outputs import elsewhere_listing
from prefect_sweep.node.templates import template

_LOGS = (layout.STDOUT, layout.STDERR, layout.STEPS)
_TAKEN = re.compile(rf"([0-9]+\.0\.{layout.TAKEN}) (.*)")
_THINNED = 77  # the upload's exit status if a snapshot on the cluster has lost files


class _Missing(NamedTuple):
    """What must get to the cluster. Paths start at the run's directory."""

    snapshots: dict[Path, int]  # each with its number of files
    offered: dict[Path, Path]  # their large files that are sent, each with its name in `shared`
    linked: dict[Path, Path]  # those that are there already, each with that name
    repeated: dict[Path, Path]  # those that equal one of `offered`, each with that one


class Mirror(Workspace):
    """The workspace of all runs behind one SSH connection."""

    fetches = True

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        self._sent: set[Path] = set()  # snapshots that are known to be on the cluster
        self._full: dict[str, bool] = {}  # by run directory, as of the latest download

    def _script(self, name: str, roots: Iterable[str] = (), **values: object) -> list[str]:
        """Runs a script's template on the cluster and returns its lines, or raises if it fails."""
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
        """Writes a batch here and uploads it, with any snapshots that the cluster lacks."""
        super().write(batch, members, limits, files)
        snapshots = _snapshots(batch, members)
        known = {path for path in snapshots if batch.there.root / path in self._sent}
        if not self._upload(batch, members, snapshots, known):
            self._upload(batch, members, snapshots, set())
        self._sent.update(batch.there.root / path for path in snapshots)
        if batch.notice:
            batch.notice.rmdir()  # workers see, and remove, only the one on the cluster

    def _upload(
        self, batch: Batch, members: Sequence[Member], snapshots: dict[Path, int], known: set[Path]
    ) -> bool:
        """Sends a batch's files as one tar. `snapshots` has the number of files in each snapshot.

        The `known` ones were sent before, and are only counted there. If one of them has lost files
        since, it uploads nothing and returns False.
        """
        root, remote = Path(batch.root), Path(batch.there.root)
        unknown = {path: files for path, files in snapshots.items() if path not in known}
        missing = self._find_missing(batch, unknown)
        scripts = {batch.scripts.relative_to(root): len(script_files.for_jobs())}
        mendable = missing.snapshots | scripts
        parts = [*mendable, batch.directory.relative_to(root)]
        if batch.notice:
            parts.append(batch.notice.relative_to(root))

        unsent = set(map(str, missing.linked | missing.repeated))

        def unless_linked(info: tarfile.TarInfo) -> tarfile.TarInfo | None:
            return None if info.name in unsent else info

        def pack(file: IO[bytes]) -> None:
            # AFS would refuse the hard links that a tar can hold.
            with tarfile.open(
                fileobj=file, mode="w|", format=tarfile.GNU_FORMAT, dereference=True
            ) as packed:
                for part in (Path(ownership.MARKER), *parts):
                    packed.add(root / part, str(part), filter=unless_linked)

        script = _render(
            "ssh_upload.sh.j2",
            [remote],
            root=remote,
            marker=ownership.MARKER,
            relied_on={path: snapshots[path] for path in known},
            thinned=_THINNED,
            mendable=mendable,
            missing=missing,
            parts=parts,
            empty=workspace.needed_checkpoints(".", batch, members),
        )
        with self._connection.call(script, pack, root) as answer:
            if answer.status not in (0, _THINNED):
                raise self._trouble(answer.reply().complaint)
            return answer.status == 0

    def _find_missing(self, batch: Batch, snapshots: Mapping[Path, int]) -> _Missing:
        """Asks which of these snapshots, and of their large files, the cluster has."""
        missing = _Missing({}, {}, {}, {})
        if not snapshots:
            return missing
        large = {path: snapshot.large_files(Path(batch.root, path)) for path in snapshots}
        names = sorted({name for files in large.values() for name in files.values()})
        root = Path(batch.there.root)
        there = set(self._script("ssh_present.sh.j2", root=root, snapshots=snapshots, names=names))
        first: dict[str, Path] = {}
        for index, (path, count) in enumerate(snapshots.items()):
            if str(index) in there:
                continue
            missing.snapshots[path] = count
            for file, name in large[path].items():
                if name in there:
                    missing.linked[path / file] = Path(layout.SHARED, name)
                elif name in first:
                    missing.repeated[path / file] = first[name]
                else:
                    missing.offered[path / file] = Path(layout.SHARED, name)
                    first[name] = path / file
        return missing

    def discard(self, batch: Batch) -> None:
        """Removes a batch that no scheduler took, here and if possible on the cluster."""
        super().discard(batch)
        with suppress(SweepError):  # it holds nothing that could run
            self._script("ssh_remove.sh.j2", directory=batch.there.directory, marker="submit.sh")

    def remove(self, remote: str) -> None:
        """Deletes a run's directory on the cluster, provided that it carries our mark."""
        self._script("ssh_remove.sh.j2", directory=remote, marker=ownership.MARKER)

    def remove_inside(self, remote: str, trees: Sequence[str], if_empty: Sequence[str]) -> None:
        """Does what `ownership.remove_inside` does, in a run's directory on the cluster."""
        script = _render("ssh_remove_inside.sh.j2", (), root=remote, marker=ownership.MARKER)
        names = os.fsencode("".join(f"{name}\0" for name in (*trees, "", *if_empty)))
        with self._connection.call(script, lambda file: file.write(names)) as answer:
            if answer.status != 0:
                raise self._trouble(answer.reply().complaint)

    def size_of(self, directories: Sequence[str], seconds: float) -> int | None:
        """The bytes in those of these directories that are ours. None if that takes too long."""
        each = seconds / max(1, len(directories))
        sizes = self._script(
            "ssh_size.sh.j2", directories=directories, marker=ownership.MARKER, seconds=each
        )
        return 1024 * sum(map(int, sizes)) if all(map(str.isdecimal, sizes)) else None

    def has_fetched(self, root: str) -> bool:
        """Returns whether this process has downloaded files into this directory of a run."""
        return root in self._full

    def fence(self, claims: Sequence[FenceRequest]) -> list[bool]:
        """Does what `Workspace.fence` does, but on the cluster and in one round trip."""
        if not claims:
            return []
        roots = {claim.batch.there.root for claim in claims}
        return [line == "fenced" for line in self._script("ssh_fence.sh.j2", roots, claims=claims)]

    def is_full(self, batch: Batch) -> bool:
        """Returns whether the cluster's disk was full at the run's latest download."""
        return self._full.get(batch.root, False)

    def sync(self, awaited: Mapping[Batch, Sequence[Awaited]], largest: int) -> None:
        """Lists the batches on the cluster, and downloads the attempts that have ended since."""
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
        """Copies one run's new claims, and downloads its attempts that have ended.

        `listed` holds the names in each batch's directory on the cluster, by token.
        """
        attempts: dict[str, Awaited] = {}
        files: list[str] = []
        for batch, members in batches.items():
            batch.directory.mkdir(parents=True, exist_ok=True)
            directory = batch.directory.relative_to(root)
            known = self.listing(batch)
            there = workspace.listing_of(listed[batch.token])
            _copy_claims(batch, listed[batch.token], there.claims - known.claims)
            for awaited in members:
                restarts = list(_restarts_to_fetch(batch, awaited, there, known))
                for restart in restarts:
                    number = awaited.first_attempt + restart
                    path = layout.attempt_directory(".", awaited.job, number)
                    attempts[str(Path(path))] = awaited
                    if (awaited.member, restart) in there.exits:
                        files.append(f"{directory}/{awaited.member}.{restart}.{layout.EXIT}")
                if restarts:
                    files.append(f"{directory}/{awaited.member}.{layout.LOG}")
        if attempts:
            self._download(next(iter(batches)), attempts, files, largest)

    def _download(
        self, batch: Batch, attempts: Mapping[str, Awaited], files: Sequence[str], largest: int
    ) -> None:
        """Downloads attempts' directories and single files, by their paths in a run's directory.

        `batch` is any batch of that run. The script answers with a line that says whether the disk
        is full, the lists of the large files and of the linked ones, each after a line with its
        length, and a tar.
        """
        root, remote = Path(batch.root), batch.there.root
        asked = [*attempts, *files]
        script = _render("ssh_download.sh.j2", [remote], root=remote, largest=largest)
        names = "".join(f"{name}\0" for name in asked).encode()
        with self._connection.call(script, lambda file: file.write(names), root) as answer:
            if answer.status != 0:
                raise self._trouble(answer.stderr.strip() or f"exit status {answer.status}")
            self._full[batch.root] = answer.file.readline() == b"full\n"
            large = os.fsdecode(answer.file.read(int(answer.file.readline())))
            linked = os.fsdecode(answer.file.read(int(answer.file.readline())))
            self._note_large(batch, attempts, large.split("\0")[:-1])
            try:
                archive.unpack(answer.file, root, asked)
            except tarfile.TarError as error:
                raise Unreachable(
                    f"the files from {self._connection.host} are damaged: {error}"
                ) from None
        _store_once(root, attempts, linked.split("\0")[:-1])

    def _note_large(
        self, batch: Batch, attempts: Mapping[str, Awaited], large: Iterable[str]
    ) -> None:
        """Lists the files that stay on the cluster, and fetches the ends of logs and metric files.

        Each entry of `large` is `SIZE PATH`. The first four parts of a path name its attempt.
        """
        left: dict[str, list[str]] = {}
        ends: dict[Path, int] = {}
        for entry in large:
            size, _, name = entry.partition(" ")
            parts = Path(name).parts
            attempt, inside = "/".join(parts[:4]), Path(*parts[4:])
            if attempt not in attempts or ".." in parts:
                continue
            measured = (Path(layout.WORK, file) for file in attempts[attempt].metric_files())
            comes_whole = False
            if inside in map(Path, _LOGS) or inside in measured:
                # A multiple of four does not split a code unit of UTF-16 or UTF-32.
                offset = max(0, int(size) - SEARCHED_BYTES) // 4 * 4
                ends[Path(name)] = offset
                comes_whole = offset == 0
            if inside.is_relative_to(layout.WORK) and not comes_whole:
                left.setdefault(attempt, []).append(str(inside.relative_to(layout.WORK)))
        for attempt, names in left.items():
            _put(Path(batch.root, attempt, layout.ELSEWHERE), elsewhere_listing(names))
        for file, offset in ends.items():
            remote = Path(batch.there.root, file)
            end = self._connection.read({remote: offset}, SEARCHED_BYTES + 4)
            _put(Path(batch.root, file), end.get(remote, b""))


def _render(name: str, roots: Iterable[str | Path], **values: object) -> str:
    """Returns the text of a script. `roots` are the runs' directories that it may have to make."""
    preamble = template("backends/transport/ssh_files.sh.j2").render(roots=roots)
    return preamble + template(f"backends/transport/{name}").render(**values)


def _snapshots(batch: Batch, members: Sequence[Member]) -> dict[Path, int]:
    """Returns the number of files in each of the members' snapshots, by its relative path."""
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
    """Makes in the mirror the claims that nodes have newly taken on the cluster.

    `new` has those of ordinary members. A packed job's claim is a file with its worker's name, and
    comes in `listed` as a line `FILE WORKER`.
    """
    for member, restart in new:
        with suppress(FileExistsError):
            (batch.directory / f"{member}.{restart}.{layout.CLAIM}").mkdir()
    for line in listed:
        if match := _TAKEN.fullmatch(line):
            _put(batch.directory / match[1], match[2].encode())


def _store_once(root: Path, attempts: Mapping[str, Awaited], names: Iterable[str]) -> None:
    """Makes links of fetched files that are links on the cluster, as a shared build's are."""
    real_root = root.resolve()
    for name in names:
        path = real_root / name
        is_fetched = "/".join(Path(name).parts[:4]) in attempts and os.path.isfile(path)
        if is_fetched and path.resolve() == path and not shared_files.link_from(root, path, path):
            shared_files.offer(root, path)


def _put(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    archive.replace_file(path, io.BytesIO(content))


def _restarts_to_fetch(
    batch: Batch, member: Awaited, there: workspace.BatchListing, known: workspace.BatchListing
) -> Iterator[int]:
    """Yields the restarts of a member that have ended, and whose files are not all here yet."""
    if batch.request.transfer and not member.over:
        return  # the scheduler may be in the middle of bringing its files back
    for restart in range(max(member.restart, there.restarts.get(member.member, 0)) + 1):
        key = member.member, restart
        is_wanted = member.incomplete or key not in known.exits
        has_ended = key in there.exits or (member.over and restart == member.restart)
        if is_wanted and has_ended:
            yield restart
