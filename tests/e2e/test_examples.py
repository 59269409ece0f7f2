"""Both examples give the same points, states and outputs wherever they run."""

import hashlib
import re
from functools import cache
from pathlib import Path

import pytest
import yaml

from tests.harness import BIN, ROOT, User
from tests.manual import blocks


def outcome(user, name, backend):
    spec = ROOT / "examples" / name / f"{name}.yaml"
    # The corpus is Python's own library, so every job must find the same Python.
    changes = ["--set", "repeats=1", "--set", f"setup=PATH={BIN}:$PATH"]
    user.sweep(
        "run",
        spec,
        *changes,
        "--set",
        f"backend={yaml.safe_dump(backend, default_flow_style=True)}",
    )
    [output] = yaml.safe_load(spec.read_text())["outputs"]
    found = []
    for job, point in zip(user.jobs(name), user.results(name), strict=True):
        content = re.sub(rb"GFLOPS: \S+", b"", Path(job["directory"], output).read_bytes())
        digest = hashlib.sha256(content).hexdigest()
        found.append((job["parameters"], job["state"], list(point["metrics"]), digest))
        assert point["speedup"]
    return found


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("local"))
    return cache(lambda name: outcome(user, name, {"type": "local"}))


@pytest.mark.xdist_group("examples")
@pytest.mark.backends("condor-ssh", full="slurm|condor|ray")
@pytest.mark.parametrize("name", ["stencil", pytest.param("compression", marks=pytest.mark.full)])
def test_an_example_gives_what_it_gives_locally(user, backend, name, reference):
    assert outcome(user, name, backend) == reference(name)


@pytest.mark.slurm
@pytest.mark.full
def test_the_suite_gives_its_table_and_its_figure_on_slurm(user):
    user.sweep("run", ROOT / "examples/kernels/kernels.yaml", "--backend", "slurm")
    overall = user.results("kernels", "--overall")
    assert [(row["cases"], row["speedup"]["value"] > 1) for row in overall] == [
        (6, False),
        *[(6, True)] * 3,
    ]
    user.call("bash", "-ec", "".join(blocks("docs/guides/suites.md", "sh")[1:]))
    table = (user.directory / "kernels.tex").read_text()
    [figure] = (user.directory / "figures").glob("*suite*.pdf")
    assert all(kernel in table for kernel in ("matmul", "triad", "blur", "histogram", "chase"))
    assert figure.read_bytes().startswith(b"%PDF")
