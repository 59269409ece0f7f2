"""The product's mirror, with a model in place of its round trips to the login node.

What to fetch, and when, is decided by the real `Mirror`. Only the bash scripts that it would send
are replaced, by Python that works on the cluster's directory.
"""

import os
import shutil
from contextlib import contextmanager

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.transport.mirror import Mirror
from prefect_sweep.backends.workspace import Workspace
from prefect_sweep.node import layout
from tests.simulation.nodes import read, write


class ModelMirror(Mirror):
    def __init__(self, cluster, boundaries):
        """`boundaries` is a context manager for the two ends of a round trip."""
        super().__init__(connection=None)
        self.cluster, self.boundaries = cluster, boundaries
        self.downloads_fail_until = 0

    @contextmanager
    def round_trip(self):
        with self.boundaries():
            self.cluster.require_connection()
            if self.cluster.fault("request lost", 0.03):
                raise Unreachable("the connection was lost")
            yield
            if self.cluster.fault("reply lost", 0.05):
                raise Unreachable("the connection was lost")

    def _script(self, name, roots=(), **values):
        scripts = {"ssh_list.sh.j2": listing, "ssh_fence.sh.j2": fence, "ssh_remove.sh.j2": remove}
        with self.round_trip():
            return scripts[name](**values)

    def _upload(self, batch, *_):
        """As in the real script, a directory that is there already stays as it is."""
        there = batch.there
        with self.round_trip():
            if not there.directory.exists():
                for name in os.listdir(batch.directory):
                    write(f"{there.directory}/{name}", read(f"{batch.directory}/{name}"))
            if there.notice:
                there.notice.mkdir(parents=True, exist_ok=True)
        return True

    def _download(self, batch, attempts, files, _largest):
        """As in the real one, the attempts' files are written before their exit records."""
        cluster = self.cluster
        if cluster.fault("downloads fail", 0.15):
            self.downloads_fail_until = cluster.now + cluster.random.uniform(0, 60)
        names = [*(f"{attempt}/{layout.STDOUT}" for attempt in attempts), *files]
        with self.round_trip():
            if cluster.now < self.downloads_fail_until:
                raise Unreachable("the files are damaged")
            texts = {name: read(f"{batch.there.root}/{name}") for name in names}
        for name, text in texts.items():
            if text:
                with self.boundaries():
                    write(f"{batch.root}/{name}", text)


def listing(batches):
    lines = []
    for batch in batches:
        directory = batch.there.directory
        if not directory.exists():
            continue
        for entry in os.scandir(directory):
            stem, _, ending = entry.name.rpartition(".")
            if ending == layout.CLAIM and entry.is_dir():
                lines.append(f"{batch.token} {entry.name}/")
            elif ending == layout.EXIT:
                lines.append(f"{batch.token} {entry.name}")
            elif ending == layout.TAKEN and entry.is_file():
                has_record = os.path.exists(f"{directory}/{stem}.{layout.EXIT}")
                if not has_record:
                    lines.append(f"{batch.token} {entry.name} {read(entry.path).strip()}")
    return lines


def fence(claims):
    taken = Workspace().fence([claim._replace(batch=claim.batch.there) for claim in claims])
    return ["fenced" if is_ours else "claimed" for is_ours in taken]


def remove(directory, marker):
    if (directory / marker).is_file():
        shutil.rmtree(directory)
    return []
