"""gzip, bzip2 and xz through Python's own modules, so that the example needs nothing installed."""

import importlib
import sys
import sysconfig
import time
from pathlib import Path

MODULES = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma"}
PACKAGES = ("asyncio", "email", "http", "importlib", "json", "logging", "multiprocessing", "xml")


def collect(archive: str) -> None:
    """Packs a part of Python's standard library: about 2 MB of text."""
    import tarfile

    library = Path(sysconfig.get_path("stdlib"))
    with tarfile.open(archive, "w") as tar:
        for package in PACKAGES:
            for path in sorted((library / package).rglob("*.py")):
                entry = tarfile.TarInfo(str(path.relative_to(library)))  # no owner and no date
                entry.size = path.stat().st_size
                with path.open("rb") as file:
                    tar.addfile(entry, file)


def compress(archive: str, tool: str, level: str) -> None:
    strength = {"preset" if tool == "xz" else "compresslevel": int(level)}
    options = strength | ({"mtime": 0} if tool == "gzip" else {})
    module, data = importlib.import_module(MODULES[tool]), Path(archive).read_bytes()
    began = time.perf_counter()
    packed = module.compress(data, **options)
    seconds = time.perf_counter() - began
    Path(f"{archive}.packed").write_bytes(packed)
    print(f"compressed to {len(packed)} bytes in {seconds:.6f} s")


def verify(archive: str, tool: str) -> None:
    packed = Path(f"{archive}.packed").read_bytes()
    if importlib.import_module(MODULES[tool]).decompress(packed) != Path(archive).read_bytes():
        sys.exit("the data did not survive the round trip")


if __name__ == "__main__":
    {"collect": collect, "compress": compress, "verify": verify}[sys.argv[1]](*sys.argv[2:])
