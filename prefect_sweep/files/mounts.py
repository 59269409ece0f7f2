"""Tells network file systems from local ones."""

from pathlib import Path

import psutil

# How the names of network file systems' types begin.
_SHARED = (
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "cifs",
    "smb",
    "afs",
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
    real = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    # Of several mounts at one path the last is on top, as NFS is over its automounter.
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return innermost is not None and innermost.fstype.startswith(_SHARED)
