"""Writes the pickled parts of calls into a run's directory, from where they reach the nodes.

They lie among the snapshots, each of which here is a directory with one file, named after its
content. So every transport brings them to a node like any other input, and only once. A large piece
has a snapshot to itself. Small ones share a **bundle**, since a cluster pays for each file.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from prefect_sweep.files.writing import replacing
from prefect_sweep.node import layout
from prefect_sweep.node.scripts.pickled import DATA

# In bytes. A node without a shared disk is sent the whole bundle for the sake of one piece.
_ALONE = 2**15
_LARGEST_BUNDLE = 2**18


class Piece(NamedTuple):
    """Some bytes of a pickle."""

    digest: str
    content: bytes

    @staticmethod
    def digest_of(content: bytes | memoryview) -> str:
        return hashlib.sha256(content).hexdigest()[:32]

    @staticmethod
    def of(content: bytes) -> "Piece":
        return Piece(Piece.digest_of(content), content)


class Address(NamedTuple):
    """Where a piece lies. `scripts/pickled.py` reads it as a list."""

    snapshot: str
    offset: int
    size: int


class PickleFiles:
    """The snapshots that hold some pieces, and the address of each piece in them."""

    def __init__(self, pieces: Iterable[Piece], alone: Iterable[Piece] = ()) -> None:
        """Those in `alone` get a file to themselves, however small they are."""
        self.addresses: dict[str, Address] = {}  # by the piece's digest
        self._contents: dict[str, bytes] = {}  # by the snapshot's name
        for piece in alone:
            self._add([piece])
        bundle: list[Piece] = []
        size = 0
        for piece in {piece.digest: piece for piece in pieces}.values():
            if len(piece.content) >= _ALONE:
                self._add([piece])
                continue
            bundle.append(piece)
            size += len(piece.content)
            if size >= _LARGEST_BUNDLE:
                self._add(bundle)
                bundle, size = [], 0
        if bundle:
            self._add(bundle)

    def _add(self, pieces: list[Piece]) -> None:
        whole = pieces[0] if len(pieces) == 1 else Piece.of(b"".join(p.content for p in pieces))
        name = f"pickles-{whole.digest[0]}/{whole.digest}"
        self._contents[name] = whole.content
        offset = 0
        for piece in pieces:
            self.addresses[piece.digest] = Address(name, offset, len(piece.content))
            offset += len(piece.content)

    def save(self, root: str | Path) -> None:
        """Writes the snapshots that a run's directory lacks, or has lost part of."""
        for name, content in self._contents.items():
            file = layout.inputs_directory(root, name) / DATA
            if file.is_file() and file.stat().st_size == len(content):
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            # The draft lies outside the snapshot, whose files are counted.
            with replacing(file, beside=file.parent) as draft:
                draft.write_bytes(content)
