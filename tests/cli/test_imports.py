"""Importing takes most of a short command's time, so no command imports what it does not use."""

import json
import sys

import pytest

SLOW = {"prefect", "ray", "alembic", "httpx", "numpy", "scipy", "pandas", "matplotlib"}
SLOW |= {"psycopg", "sqlalchemy.dialects.postgresql", "sqlalchemy.orm", "rich.progress"}
LISTING_MODULES = """
import atexit, json, sys
from prefect_sweep.__main__ import main
atexit.register(lambda: print(json.dumps(list(sys.modules))))
main()
"""


def imported_by(user, *arguments):
    output = user.call(sys.executable, "-c", LISTING_MODULES, *arguments).stdout
    return set(json.loads(output.splitlines()[-1]))


@pytest.mark.slurm
def test_running_a_job_and_asking_for_its_status_import_nothing_slow(user):
    user.sweep("status")  # making the store takes Alembic
    spec = user.spec(parameters={"n": [1]}, command="echo {{ n }}", backend={"type": "slurm"})
    assert imported_by(user, "run", spec) & SLOW == set()
    assert imported_by(user, "status", "s") & SLOW == set()


def test_importing_the_spec_builds_no_model(user):
    code = """
from pydantic import BaseModel
import prefect_sweep.core.spec.sweep, prefect_sweep.core.stored_plan

def built(model):
    below = [name for subclass in model.__subclasses__() for name in built(subclass)]
    is_ours = model.__module__.startswith("prefect_sweep")
    return [model.__name__, *below] if is_ours and model.__pydantic_complete__ else below

print(built(BaseModel))
"""
    assert user.call(sys.executable, "-c", code).stdout == "[]\n"
