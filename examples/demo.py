"""Runs the compression sweep through the `run_sweep` flow, and prints its speedups."""

from pathlib import Path

from prefect_sweep.flows import run_sweep

result = run_sweep(Path(__file__).parent / "compression" / "compression.yaml", fresh=True)

print(f"\n{'tool':6} level  size (bytes)  speedup  95% interval")
for point in result.points:
    tool, level = point.parameters["tool"], point.parameters["level"]
    size, speedup = point.metrics["size"].mean, point.speedup
    print(
        f"{tool:6} {level:5} {size:13,.0f} {speedup.value:8.2f}"
        f"  {speedup.low:.2f} to {speedup.high:.2f}"
    )
