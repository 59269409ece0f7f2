"""Makes all the points of a sweep once, and keeps them until they are stored.

An error in any point must come before anything is written, so the last point is made before the
first is stored. A million would not fit in memory as objects. They are therefore kept as the texts
that the store takes, in compressed chunks, which move to a temporary file if they are too many.
"""

import hashlib
import pickle
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import EncodedPoint, Point
from prefect_sweep.files.writing import writing_to
from prefect_sweep.planning.plan import Plan

_CHUNK = 200  # points
_MOST_IN_MEMORY = 100 * 2**20  # bytes; a million short points take half of it


class Grid:
    """All the points of a spec, in order."""

    def __init__(self, file: IO[bytes], repeats: int) -> None:
        self.digests: set[str] = set()
        self._requests: Counter[str] = Counter()
        self._file = file
        self._lengths: list[int] = []  # of the chunks in the file
        self._whole = hashlib.sha256(str(repeats).encode())
        self.has_own_inputs = False

    @property
    def digest(self) -> str:
        """Names all the jobs, in their order."""
        return self._whole.hexdigest()[:32]

    @property
    def requests(self) -> dict[Request, int]:
        """How many points have each request."""
        return {Request.decode(text): number for text, number in self._requests.items()}

    def add(self, points: Iterable[Point]) -> None:
        """Appends all these points."""
        chunk = []
        for point in points:
            if point.recipe.own_inputs:
                self.has_own_inputs = True
            chunk.append(point.encode())
            if len(chunk) == _CHUNK:
                self._add_chunk(chunk)
                chunk = []
        if chunk:
            self._add_chunk(chunk)

    def _add_chunk(self, points: list[EncodedPoint]) -> None:
        digests = [point.digest for point in points]
        self.digests.update(digests)
        self._whole.update("".join(digests).encode())
        self._requests.update([point.request for point in points])
        columns = list(zip(*points, strict=True))  # which are quicker to pickle than the points
        chunk = zlib.compress(pickle.dumps(columns), level=1)
        with writing_to("the temporary directory ($TMPDIR)"):
            self._file.write(chunk)
            self._file.flush()
        self._lengths.append(len(chunk))

    def encoded(self) -> Iterator[EncodedPoint]:
        """The points as the store takes them. Only one of these iterators can be in use at once."""
        self._file.seek(0)
        for length in self._lengths:
            columns = pickle.loads(zlib.decompress(self._file.read(length)))
            yield from map(EncodedPoint, *columns)

    def with_own_inputs(self) -> Iterable[Point]:
        """All points if any has input files of its own, and else none."""
        return map(EncodedPoint.decode, self.encoded()) if self.has_own_inputs else ()


@contextmanager
def expanded(plan: Plan) -> Iterator[Grid]:
    """Makes every point of the plan, and keeps them during the block."""
    with tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY) as file:
        grid = Grid(file, plan.spec.first_repeats)
        grid.add(plan.points())
        yield grid
