import subprocess
from pathlib import Path

import pytest

from prefect_sweep.api.lookup import backend_block
from prefect_sweep.cli.commands.import_ import import_config
from prefect_sweep.core.placeholders.render import render_shell
from prefect_sweep.core.spec.document import parse
from prefect_sweep.planning.load import load


class Imported:
    """A spec that `import` has written, read back as `run` reads it."""

    def __init__(self, path):
        self.text = path.read_text()
        self.data = parse(self.text, "spec").data
        comments = [line for line in self.text.split("\n") if line.startswith("#")]
        self.notes = " ".join(line[1:].strip() for line in comments)
        self.plan = load(path, backend_block)
        self.points = list(self.plan.space.points({}))

    def files(self, at=0):
        """What one point's job finds in its directory."""
        entries = [*self.plan.entries, *self.plan.own_inputs(self.points[at])]
        return sorted(str(entry.name) for entry in entries if entry.link or entry.source.is_file())

    def printed(self):
        """What each point's command prints, in the current directory."""
        commands = [render_shell(self.data["command"], point) for point in self.points]
        return [subprocess.check_output(["bash", "-c", text], text=True) for text in commands]


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files in the current directory. A name that ends in a slash is a directory."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith("/"):
                Path(name).mkdir(exist_ok=True)
            else:
                Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())

    return write


@pytest.fixture
def imported(write):
    def imported(name, text, output="spec.yaml"):
        write({name: text})
        Path(output).unlink(missing_ok=True)
        import_config(Path(name), output=Path(output))
        return Imported(Path(output))

    return imported
