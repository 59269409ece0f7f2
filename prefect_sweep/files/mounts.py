"""Tells network file systems from local ones."""

from pathlib import Path

import psutil

_AFS = ("afs", "auristorfs")
# How the names of network file systems' types begin.
_SHARED = (
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "cifs",
    "smb",
    *_AFS,
    "fuse.",
    "panfs",
    "9p",
    "wekafs",
    "glusterfs",
    "orangefs",
    "pvfs",
    "dvs",
    "virtiofs",
)


def is_shared(path: Path) -> bool:
    """Whether the path is on a network file system, where other machines' writes show late."""
    kind = _file_system_of(path)
    # CERN's EOS is plain `fuse`, while `fuseblk` is a local disk.
    return kind == "fuse" or kind.startswith(_SHARED)


def is_on_afs(path: Path) -> bool:
    return _file_system_of(path) in _AFS


def _file_system_of(path: Path) -> str:
    """The type of the file system that holds the path, or nothing if no mount does."""
    real = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    # Of several mounts at one path the last is on top, as NFS is over its automounter.
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return innermost.fstype if innermost else ""
