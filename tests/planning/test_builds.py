"""Which points share a build, and the line that says why not."""

import pytest

from prefect_sweep import Sweep
from prefect_sweep.backends.slurm.config import SlurmConfig
from prefect_sweep.core.points.builds import why_built_again
from prefect_sweep.core.points.expansion import make_point

# The spec's keys, how many builds its four points make, and a part of the reason.
CASES = [
    ({"build": "make"}, 1, None),
    ({"build": "make {{ a }}"}, 2, None),
    ({"build": "make", "setup": ["module load {{ a }}"]}, 2, None),
    ({"build": "make {{ a }} {{ b }}"}, 4, None),
    ({"build": "make {{ a }} {{ b // 3 }}"}, 2, None),
    ({"build": "make", "reuse_build": False}, 4, None),
    ({"build": "make", "resources": {"cpus": "{{ a }}"}}, 1, None),
    ({"build": "make -j$(nproc)", "resources": {"cpus": "{{ a }}"}}, 2, "each value of a"),
    ({"build": "make", "resources": {"gpus": "m{{ b }}:1"}}, 2, "each value of b"),
    ({"build": "make", "env": {"N": "{{ b }}"}}, 2, "each value of b, since it sees `env`"),
    ({"build": "make O=$TMPDIR"}, 4, "names TMPDIR"),
]


@pytest.mark.parametrize(("keys", "builds", "reason"), CASES)
def test_a_build_is_made_once_for_the_points_that_it_is_the_same_for(keys, builds, reason):
    spec = Sweep(command="./run {{ a }} {{ b }}", parameters={"a": [1, 2], "b": [1, 2]}, **keys)
    points = [
        make_point(spec, SlurmConfig(), {"a": a, "b": b}, None, {}) for a in "12" for b in "12"
    ]
    assert len({point.recipe.build_key or point.digest for point in points}) == builds
    said = why_built_again(spec, transfers_files=False, has_own_inputs=False)
    assert reason in said if reason else said is None
