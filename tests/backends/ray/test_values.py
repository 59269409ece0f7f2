"""The values of a Ray backend's keys, read without a cluster."""

import base64

import pytest

from prefect_sweep.backends.ray.masking import masked
from prefect_sweep.backends.ray.options import needs
from prefect_sweep.backends.ray.values import split_password, to_verify
from prefect_sweep.core.jobs.request import Request


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("True", True),
        ("1", True),
        (False, False),
        ("0", False),
        ("no", False),
        ("ca.pem", "ca.pem"),
    ],
)
def test_verify_is_a_switch_or_else_a_path(given, meant):
    assert to_verify(given) == meant


@pytest.mark.parametrize(
    ("login", "location"),
    [
        (None, "hub.org/user/me@lab.org/proxy/8265"),
        ("me:secret", "hub.org:8000/user/me@lab.org/proxy/8265"),
        (None, "api.org:6443/api/v1/namespaces/ray/services/http:head:dashboard/proxy"),
        (None, "[::1]:8265"),
        ("me@lab.org:p@ss", "head:8265"),
        ("me:pa/ss", "head"),
        ("me:12/34", "head:8265"),
        ("me:p@ss/word", "head:8265/ray"),
    ],
)
def test_a_login_is_told_from_a_path(login, location):
    address = f"https://{login}@{location}" if login else f"https://{location}"
    header = login and f"Basic {base64.b64encode(login.encode()).decode()}"
    assert split_password(address) == (f"https://{location}", header)
    assert masked(address, "address") == (f"https://***@{location}" if login else address)


@pytest.mark.parametrize(
    "address", ["http://me:hunter2@head:x", "http://me:hunter2@a b", "a:99999"]
)
def test_a_bad_address_is_refused_and_its_password_is_still_masked(address):
    with pytest.raises(ValueError, match="must look like"):
        split_password(address)
    assert "hunter2" not in masked(address, "address")


@pytest.mark.parametrize(
    ("model", "selector"),
    [
        ("a100", "A100"),
        ("amd-instinct-mi300x-oam", "AMD-Instinct-MI300X-OAM"),
        ("INTEL-GAUDI", "Intel-GAUDI"),
        ("GeForce-RTX-5090", "in(GeForce-RTX-5090,GEFORCE-RTX-5090)"),
        ("a40", "in(a40,A40)"),
    ],
)
def test_a_gpus_model_is_spelt_as_ray_spells_it(model, selector):
    labels = needs(Request(gpus=1, gpu_model=model))["label_selector"]
    assert labels == {"ray.io/accelerator-type": selector}
