"""Writes the files that `init` and `import` make, without overwriting any."""

from pathlib import Path

from prefect_sweep.cli import terminal
from prefect_sweep.core.errors import UsageError
from prefect_sweep.files.writing import writing_to


def create(path: Path, text: str) -> None:
    """Writes a new file and says so. Raises UsageError if the file exists."""
    with writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            raise UsageError(f"{path} exists already; name another file, or remove it") from None
    terminal.errors.print(f"wrote {path}")
