import json

import httpx
import pytest

from prefect_sweep.blocks import RayCluster, lookup
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.flows import run_sweep

TEXTS = ["84213e07", "007", "true", "null", '"quoted"', "line\n", '{\n  "key": "a\\nb"\n}\n']
MAPPING = {"user": "bö", "admin": True}


@pytest.mark.full
def test_a_secret_block_reaches_the_job_as_it_was_saved(user, server):
    values = [*TEXTS, MAPPING]
    save = f"""
from prefect.blocks.system import Secret
for index, value in enumerate({values!r}):
    Secret(value=value).save(f"python-{{index}}")
"""
    user.call(*user.script(save))
    saved = httpx.get(f"{server.url}/block_types/slug/secret/block_documents/name/python-0").json()
    kind = {key: saved[key] for key in ("block_type_id", "block_schema_id")}
    for index, value in enumerate(values):  # as the UI does
        server.post("block_documents/", name=f"ui-{index}", data={"value": value}, **kind)
    env = {
        f"{way}{index}": {"block": f"{way}-{index}"}
        for way in ("python", "ui")
        for index in range(len(values))
    }
    arrived = user.directory / "arrived"
    user.sweep("run", user.spec(env=env, command=f"printenv -0 {' '.join(env)} > {arrived}"))
    expected = [*TEXTS, json.dumps(MAPPING, ensure_ascii=False)]
    assert arrived.read_text().split("\0")[:-1] == expected * 2


def test_an_empty_token_in_a_ray_block_counts_as_none(monkeypatch):
    block = RayCluster(token="", headers={"X-Team": "a"})
    monkeypatch.setattr(RayCluster, "load", lambda *_, **__: block)
    credentials = lookup.secret_value(Secret(block="ray-cluster/prod"))
    assert json.loads(credentials) == {"token": None, "headers": {"X-Team": "a"}}


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_password_in_an_address_is_masked_among_the_parameters(scheme):
    address = f"{scheme}bo:hun/ter@2@head:8265"
    given = {"backend": {"address": address}, "overrides": [f"backend.address={address}"]}
    assert run_sweep.serialize_parameters(given) == {
        "backend": {"address": f"{scheme}***@head:8265"},
        "overrides": [f"backend.address={scheme}***@head:8265"],
    }


def test_copies_of_the_flow_mask_their_parameters_too():
    flow = run_sweep.with_options(name="mine").with_options(retries=1)
    given = {"backend": {"type": "ray", "token": "hunter2"}, "overrides": ["backend.token=hunter2"]}
    assert flow.serialize_parameters(given) == {
        "backend": {"type": "ray", "token": "***"},
        "overrides": ["backend.token=***"],
    }
    assert (flow.name, flow.retries, flow.fn) == ("mine", 1, run_sweep.fn)
