"""Makes the manual's pictures and its printed outputs, by running the examples that they show.

    python -m scripts.pictures [readme] [tutorials] [report] [flow-run]

It needs gcc, xz and Chromium. The examples time their jobs, so run it on an idle machine.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from scripts.browser import screenshot, wait_for

ROOT = Path(__file__).parent.parent
PICTURES = ROOT / "docs/pictures"
# On these pages, a block of commands that is followed at once by a block of text is their output.
COMMANDS_AND_OUTPUT = re.compile(r"```sh\n(?P<commands>[^`]*)```\n\n```text\n.*?```", re.S)
# A block after a file's name and a colon is that file.
NAMED_FILE = re.compile(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", re.S)
# Log lines about progress would bury the answers.
QUIETLY = """
export PREFECT_LOGGING_LEVEL=ERROR
prefect-sweep() { command prefect-sweep "$@" --log-level warning; }
"""


class Session:
    """A new user's shell, in a scratch directory that holds a copy of the examples."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        shutil.copytree(ROOT / "examples", directory / "examples")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")} | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PREFECT_HOME": str(directory / "prefect"),
            "PREFECT_SWEEP_HOME": str(directory / "home"),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
            "DO_NOT_TRACK": "1",
        }

    def run(self, commands: str, setup: str = "") -> str:
        """Runs shell commands, and returns their output. The comment `# fails` expects an error."""
        print(commands.strip(), flush=True)
        done = subprocess.run(
            ["bash", "-ec", setup + commands],
            cwd=self.directory,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if bool(done.returncode) != ("# fails" in commands):
            sys.exit(done.stdout)
        return done.stdout


def save_picture(name: str, url: str, width: int, height: str) -> None:
    (PICTURES / name).write_bytes(screenshot(url, width, height))
    print(f"wrote docs/pictures/{name}", flush=True)


def picture_report(session: Session, sweep: str, name: str, sections: int) -> None:
    """Pictures a sweep's report, down to the end of so many sections."""
    session.run(f"prefect-sweep report {sweep} --output report.html")
    last = f"document.querySelectorAll('section')[{sections - 1}]"
    url = (session.directory / "report.html").as_uri()
    save_picture(name, url, 1000, f"{last}.getBoundingClientRect().bottom + 12")


@contextmanager
def prefect_server(session: Session) -> Iterator[str]:
    """Runs a Prefect server on loopback for the session, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    session.env |= {
        "PREFECT_API_URL": f"{address}/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(session.directory / "ui"),
    }
    command = [sys.executable, "-m", "uvicorn", "--factory", "prefect.server.api.server:create_app"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "error"]
    with subprocess.Popen(command, env=session.env, cwd=session.directory) as server:
        try:
            wait_for(lambda: httpx.get(f"{address}/api/health").is_success, "Prefect's server")
            yield address
        finally:
            server.terminate()


def refresh_outputs(session: Session, page: Path) -> None:
    """Runs each of the page's commands that has its output shown, and writes the new output."""
    text = page.read_text()
    for name, content in NAMED_FILE.findall(text):
        (session.directory / name).write_text(content)

    def with_new_output(match: re.Match[str]) -> str:
        output = session.run(match["commands"], QUIETLY)
        output = output.replace(session.env["PREFECT_SWEEP_HOME"], "~/.prefect-sweep")
        output = output.replace(str(session.directory), "~")
        return f"```sh\n{match['commands']}```\n\n```text\n{output}```"

    page.write_text(COMMANDS_AND_OUTPUT.sub(with_new_output, text))


def tutorials(session: Session) -> None:
    """The tutorials' outputs."""
    for page in sorted((ROOT / "docs/tutorials").glob("*.md")):
        refresh_outputs(session, page)


def readme(session: Session) -> None:
    """The README's outputs, and the report of its first sweep."""
    refresh_outputs(session, ROOT / "README.md")
    picture_report(session, "compression", "demo.png", sections=2)


def report(session: Session) -> None:
    """The picture in docs/guides/report.md."""
    session.run("prefect-sweep run examples/stencil/stencil.yaml --set exclusive=true")
    picture_report(session, "stencil", "report.png", sections=3)


def flow_run(session: Session) -> None:
    """The picture in docs/guides/prefect.md."""
    with prefect_server(session) as address:
        session.run("prefect-sweep run examples/stencil/stencil.yaml")

        def listed(kind: str) -> list[dict[str, Any]]:
            return httpx.post(f"{address}/api/{kind}/filter", json={}, timeout=60).json()

        def last_task_is_recorded() -> bool:
            tasks = [(task["name"], task["state_type"]) for task in listed("task_runs")]
            return ("write_results", "COMPLETED") in tasks

        wait_for(last_task_is_recorded, "the server to record the tasks")
        [run] = listed("flow_runs")
        has_logs = "document.body.innerText.includes('new jobs')"
        url = f"{address}/v2/runs/flow-run/{run['id']}"
        save_picture("flow-run.png", url, 1300, f"{has_logs} && 795")


PARTS = {"readme": readme, "tutorials": tutorials, "report": report, "flow-run": flow_run}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(PARTS):
        sys.exit(f"unknown: {', '.join(sorted(unknown))}; choose from {', '.join(PARTS)}")
    for name in names or PARTS:
        with tempfile.TemporaryDirectory(prefix="sweep-pictures.") as directory:
            PARTS[name](Session(Path(directory)))


if __name__ == "__main__":
    main(sys.argv[1:])
