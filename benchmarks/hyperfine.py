"""Measures one speedup with hyperfine and with prefect-sweep. Run it on an idle machine."""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

REPEATS = 30
SOURCE = Path(__file__).parent.parent / "examples/stencil/stencil.c"


def main(directory: Path) -> int:
    env = os.environ | {"OMP_NUM_THREADS": "1", "PREFECT_SWEEP_HOME": str(directory)}

    def run(*command: object) -> str:
        return subprocess.check_output([*map(str, command)], cwd=directory, env=env, text=True)

    for level in ("O0", "O3"):
        run("gcc", f"-{level}", "-fopenmp", SOURCE, "-o", level, "-lm")
    run(
        "hyperfine", "-N", "--warmup=1", f"--runs={REPEATS}", "--export-json=h.json", "./O0", "./O3"
    )
    slow, fast = json.loads((directory / "h.json").read_text())["results"]
    theirs = slow["mean"] / fast["mean"]
    # Hyperfine prints a spread of single runs; this is the 95% interval of its ratio of means.
    doubt = 2 * theirs * math.hypot(*(r["stddev"] / r["mean"] for r in (slow, fast))) / REPEATS**0.5

    spec = {"parameters": {"level": ["O0", "O3"]}, "command": f"{directory}/{{{{ level }}}}"}
    spec |= {"baseline": {"level": "O0"}, "repeats": REPEATS, "warmup": 1, "exclusive": True}
    (directory / "s.yaml").write_text(json.dumps(spec))
    run(sys.executable, "-m", "prefect_sweep", "run", "s.yaml")
    points = json.loads(run(sys.executable, "-m", "prefect_sweep", "results", "s", "--format=json"))
    ours = points[1]["speedup"]

    print(f"hyperfine      {theirs:.2f}  ({theirs - doubt:.2f} to {theirs + doubt:.2f})")
    print(f"prefect-sweep  {ours['value']:.2f}  ({ours['low']:.2f} to {ours['high']:.2f})")
    return int(ours["low"] > theirs + doubt or ours["high"] < theirs - doubt)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
