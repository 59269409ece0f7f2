"""Compares the time of a short job on one core with hyperfine's. Run it on an idle machine.

The machine's own speed drifts by more than the few per cent that are looked for. So hyperfine
runs before and after each sweep, and each sweep is compared with the mean of those two.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median

REPEATS = 60
ROUNDS = 3
# It spins until it has had 70 ms of CPU time, so only waiting can make it take longer.
PROGRAM = "#include <time.h>\nint main(void) { while (clock() < CLOCKS_PER_SEC * 0.07); }\n"
FLOW = "from prefect_sweep.flows import run_sweep; run_sweep('s.yaml', fresh=True)"
WAYS = {
    "command line": [sys.executable, "-m", "prefect_sweep", "run", "s.yaml", "--fresh"],
    "flow": [sys.executable, "-c", FLOW],
}


def main(directory: Path) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT")}
    env |= {"PREFECT_SWEEP_HOME": str(directory), "PREFECT_HOME": str(directory)}
    env |= {"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120"}
    env |= {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}

    def run(*command: str) -> str:
        done = subprocess.run(command, cwd=directory, env=env, text=True, capture_output=True)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    def by_hyperfine() -> float:
        run("hyperfine", "-N", f"--runs={REPEATS}", "--export-json=h.json", "./spin")
        return json.loads((directory / "h.json").read_text())["results"][0]["mean"]

    (directory / "spin.c").write_text(PROGRAM)
    run("gcc", "spin.c", "-o", "spin")
    spec = {"command": str(directory / "spin"), "repeats": REPEATS, "exclusive": True}
    (directory / "s.yaml").write_text(json.dumps(spec))

    for way, command in WAYS.items():
        ratios = []
        for _ in range(ROUNDS):
            before = by_hyperfine()
            run(*command)
            theirs = fmean([before, by_hyperfine()])
            shown = run(sys.executable, "-m", "prefect_sweep", "results", "s", "--format=json")
            ratios.append(json.loads(shown)[0]["metrics"]["wall_time"]["mean"] / theirs)
        each = ", ".join(f"{ratio:.3f}" for ratio in ratios)
        print(f"{way:13} {median(ratios):.3f} times hyperfine's {theirs * 1000:.1f} ms ({each})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
