"""The example notebook, in a real kernel and on real Slurm."""

import json
from contextlib import contextmanager

import pytest
from jupyter_client.manager import start_new_kernel

from tests.harness import FULL, ROOT


@contextmanager
def kernel_of(user):
    env = user.env | {"IPYTHONDIR": str(user.directory / "ipython")}
    manager, client = start_new_kernel(startup_timeout=120, env=env, cwd=user.directory)

    def run(source, stop_at=None):
        """Returns the cell's error and outputs. Once `stop_at` is shown, Stop is pressed."""
        outputs = []

        def note(message):
            nonlocal stop_at
            outputs.append(message["content"])
            if stop_at and stop_at in str(message["content"].get("data")):
                stop_at = None
                manager.interrupt_kernel()

        reply = client.execute_interactive(source, output_hook=note, timeout=300)
        return reply["content"].get("ename"), outputs

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.slurm
def test_a_model_is_tuned_interrupted_resumed_and_refitted(user):
    cells = json.loads((ROOT / "examples/forest.ipynb").read_text())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    if not FULL:
        code[1] = code[1].replace("repeats=3", "repeats=1")
    *beginning, start, frame, refit = code
    with kernel_of(user) as run:
        assert [run(cell)[0] for cell in beginning] == [None, None]
        error, outputs = run(start, stop_at='<progress value="0" max="12"' if FULL else 'max="4"')
        assert error == "KeyboardInterrupt"
        error, outputs = run(start)
        assert error is None
        [shown] = [
            out["data"]["text/html"]
            for out in outputs
            if "execution_count" in out and "data" in out
        ]
        assert ("Best: max_depth=null" in shown, "<img" in shown) == (True, True)
    with kernel_of(user) as run:
        assert [run(cell)[0] for cell in (*beginning, start, frame)] == [None] * 4
        _, outputs = run(refit)
        assert "{'max_depth': None, " in "".join(out.get("text", "") for out in outputs)
    jobs = 12 if FULL else 4
    assert user.query("SELECT count(*), max(number) FROM attempts") == [(jobs, 1)]
    (user.directory / "shown.html").write_text(shown)
