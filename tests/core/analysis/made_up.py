"""Specs and samples that are made up, for tests of the analysis."""

from prefect_sweep import Sweep
from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.analysis.speedups import analyse
from prefect_sweep.core.results import SweepResult
from prefect_sweep.report.findings import answer


def spec_of(points, metric="t", better="lower", **keys):
    """A spec that compares `metric`, with the parameters that these points have."""
    parameters = {}
    for point in points:
        for name, value in point.parameters.items():
            parameters.setdefault(name, {})[value] = None
    own = {
        "command": "x",
        "parameters": {name: list(values) for name, values in parameters.items()},
        "metrics": {metric: {"regex": "x", "better": better}},
        "compare": metric,
    }
    return Sweep(**own | keys)


def rivals(**samples):
    """A point `x=NAME` for each list of samples."""
    return [Measured({"x": name}, list(values)) for name, values in samples.items()]


def suite(**configurations):
    """Points `kernel=N flags=NAME`. Each kernel has a list of samples, or None if it has no point.

    An empty list stands for a job that failed.
    """
    return [
        Measured({"kernel": kernel, "flags": flags}, list(samples), missing=int(not samples))
        for flags, kernels in configurations.items()
        for kernel, samples in enumerate(kernels)
        if samples is not None
    ]


def around(centre):
    """Three steady samples."""
    return [centre * 0.99, centre, centre / 0.99]


def said(spec, points):
    """The lines that name the winners."""
    analysis = analyse(spec, points)
    winners = analysis.overall_winners if spec.across else analysis.winners
    return answer(spec, SweepResult("s", 1, {}, [], winners))
