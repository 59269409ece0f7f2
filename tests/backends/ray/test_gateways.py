"""The real head behind a gateway, which fails, redirects, and has credentials of its own."""

import gc
import json
import os
import time
from pathlib import Path

import httpx
import pytest

from prefect_sweep.backends.base import Paused, Rejected, Unreachable
from prefect_sweep.backends.batch import Batch, new_token
from prefect_sweep.backends.ray import options
from prefect_sweep.backends.ray.access import open_api
from prefect_sweep.backends.ray.jobs import RayJobs
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.request import Request
from tests.harness import RAY, wait_until
from tests.proxy import Proxy, is_log

pytestmark = pytest.mark.ray
PAGE = "<html><head><title>x</title></head>\n<body><h1>{}</h1>\n<hr>nginx</body>\n</html>"


def token():
    return Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text()


def behind(proxy, **keys):
    return RAY | {"address": proxy.address, **keys}


def answering(status, text, when=lambda request: True):
    def meddle(request, forward):
        return httpx.Response(status, text=text) if when(request) else forward()

    return meddle


def is_submit(request):
    return request.method == "POST" and request.url.path.endswith("/jobs/")


def test_a_client_that_is_dropped_closes_its_connection(recwarn):
    gc.collect()
    recwarn.clear()
    assert open_api().version()
    gc.collect()
    port = httpx.URL(os.environ["RAY_API_SERVER_ADDRESS"]).port
    assert [str(w.message) for w in recwarn if f", {port})" in str(w.message)] == []


def test_a_gateways_error_for_a_log_is_an_outage_and_the_job_runs_once(user, proxy):
    proxy.meddle = answering(502, PAGE.format("Bad Gateway"), is_log)
    spec = user.spec(command=user.count, backend=behind(proxy, grace="0s", max_outage="2s"))
    said = user.sweep("run", spec, expect=1, timeout=120).stderr
    assert "job 1 has ended, but its log" in said
    assert "502: Bad Gateway nginx" in said
    assert proxy.count("DELETE", "") == 0

    # This gateway offers the Jobs API alone.
    proxy.meddle = answering(404, "no route", lambda request: "/v0/" in request.url.path)
    user.sweep("run", spec)
    assert (user.endings(), user.executions()) == ([("succeeded", None, 1)], {1: 1})


@pytest.mark.full
def test_a_job_whose_log_cannot_be_had_can_be_cancelled(user, proxy):
    proxy.meddle = answering(504, "timed out", is_log)
    user.sweep("run", user.spec(command="true", backend=behind(proxy)), "--detach")
    wait_until(lambda: not user.queued())
    user.sweep("cancel", "s")
    assert user.states() == ["cancelled"]


@pytest.mark.full
def test_a_log_whose_node_has_gone_is_lost_although_the_gateway_times_out(user, proxy):
    def meddle(request, forward):
        if request.url.path.endswith("/logs/file"):
            return httpx.Response(500, text="Agent for node id: 1 doesn't exist.")
        return httpx.Response(504) if is_log(request) else forward()

    proxy.meddle = meddle
    spec = user.spec(command="true", retries=0, backend=behind(proxy, grace="0s"))
    assert "Agent for node id" in user.sweep("run", spec, expect=1).stderr
    assert user.endings() == [("failed", "lost", 1)]


def test_a_refusal_that_we_do_not_know_is_a_bounded_pause(user, proxy):
    proxy.meddle = answering(400, "your team is over its quota", is_submit)
    spec = user.spec(command="true", backend=behind(proxy, max_outage="1s"))
    assert "400: your team is over its quota" in user.sweep("run", spec, expect=1).stderr
    assert user.endings() == [("waiting", None, 0)]


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (404, "This page does not exist"),
        (409, "a session already exists"),
        (400, "The plain HTTP request was sent to HTTPS port"),
        (200, "{}"),
    ],
)
def test_a_gateways_words_are_not_taken_for_rays(proxy, status, text):
    proxy.meddle = answering(status, text)
    with pytest.raises(Unreachable):
        open_api(proxy.address).job("any")


def test_an_upload_that_gets_no_answer_does_not_reject_a_runtime_environment(proxy, tmp_path):
    (tmp_path / "mine.py").write_text(f"# {time.time()}")
    api, environment = open_api(proxy.address), {"py_modules": [str(tmp_path)]}
    proxy.meddle = answering(503, "restarting", lambda request: request.method == "PUT")
    with pytest.raises(Unreachable, match="503: restarting"):
        options.prepared(api, environment)
    proxy.meddle = lambda request, forward: forward()
    [uri] = options.prepared(api, environment)["py_modules"]
    assert api.has_package(uri.removeprefix("gcs://"))
    with pytest.raises(Rejected):
        options.prepared(api, {"py_modules": [str(tmp_path / "missing")]})


def pretend_version(proxy, version):
    answer = json.dumps({"ray_version": version})
    proxy.meddle = answering(200, answer, lambda request: request.url.path == "/api/version")


def test_a_head_that_is_too_old_is_refused_before_anything_is_stored(user, proxy):
    pretend_version(proxy, "2.49.2")
    said = user.sweep("run", user.spec(command="true", backend=behind(proxy)), expect=1).stderr
    assert "has Ray 2.49.2" in said
    assert user.states() == []


def test_labels_on_a_head_without_them_are_refused_with_the_version_that_has_them(user, proxy):
    pretend_version(proxy, "2.53.0")
    spec = user.spec(command="true", backend=behind(proxy, label_selector={"rack": "!none"}))
    assert "needs Ray 2.54" in user.sweep("run", spec, expect=1).stderr
    single = "--address", proxy.address, "--entrypoint-label-selector", '{"rack": "!none"}'
    assert "needs Ray 2.54" in user.sweep("job", "submit", *single, "--", "true", expect=1).stderr
    assert proxy.count("POST", "") == 0


@pytest.mark.parametrize(("live", "calls"), [(3, 3), (50, 1)])
def test_few_jobs_are_asked_for_by_id_and_many_with_one_listing(proxy, live, calls):
    batches = [Batch(new_token(), "/", Request(), 1, 0) for _ in range(live)]
    observation = RayJobs(open_api(proxy.address)).observe({b: {0: None} for b in batches})
    assert (observation.statuses, len(proxy.seen)) == ({}, calls)


def test_a_job_is_deleted_at_ray_once_the_store_has_its_result(user, proxy):
    stored = []

    def meddle(request, forward):
        if request.method == "DELETE":
            stored.append(user.states())
        return forward()

    proxy.meddle = meddle
    user.sweep("run", user.spec(command="echo kept", backend=behind(proxy)))
    assert stored == [["succeeded"]]
    assert user.sweep("logs", "s", 1).stdout == "kept\n"
    listed = user.sweep("job", "list", "--address", proxy.address, "--json").stdout
    assert user.native_ids()[0] not in listed


@pytest.mark.full
def test_a_deleted_job_does_not_come_back_as_a_failed_one(user):
    user.sweep("run", user.spec(command="true", repeats=3, backend=RAY | {"poll_interval": 0.1}))
    user.sweep("run", user.spec("later", command="sleep 3", backend=RAY))
    assert not {job.id for job in open_api().jobs()} & set(user.native_ids())


@pytest.mark.full
def test_a_gateway_that_forbids_deleting_costs_one_warning(user, proxy):
    proxy.meddle = answering(405, "read only", lambda request: request.method == "DELETE")
    spec = user.spec(command="true", repeats=2, backend=behind(proxy))
    said = user.finish(user.start("run", spec))
    assert said.count("405: read only") == 1


def accept_only(proxy, wanted):
    """Makes the proxy a gateway with a token of its own, which it swaps for the head's."""

    def meddle(request, forward):
        if request.headers.get("authorization") != f"Bearer {wanted}":
            return httpx.Response(401)
        request.headers["authorization"] = f"Bearer {token()}"
        return forward()

    proxy.meddle = meddle


@pytest.mark.full
def test_a_sweep_waits_for_a_rotated_token_and_reads_it_again(user, proxy):
    file = user.directory / "token"
    file.write_text("first")
    user.env["RAY_AUTH_TOKEN_PATH"] = str(file)
    accept_only(proxy, "first")
    process = user.start("run", user.spec(command=user.gate, backend=behind(proxy)))
    wait_until(user.native_ids)
    accept_only(proxy, "second")
    wait_until(lambda: "refuses the token" in process.output())
    file.write_text("second")
    user.open_gate()
    user.finish(process)


@pytest.mark.xdist_group("prefect")
@pytest.mark.full
def test_a_token_that_is_rotated_in_its_block_is_read_again(user, server, proxy):
    def save(value):
        block = f"RayCluster(address={proxy.address!r}, token={value!r}, poll_interval='1s')"
        source = f"from prefect_sweep.blocks import RayCluster\n{block}"
        user.call(*user.script(f"{source}.save('rotated', overwrite=True)"))
        accept_only(proxy, value)

    save("first")
    process = user.start("run", user.spec(command=user.gate, backend="ray-cluster/rotated"))
    wait_until(user.native_ids)
    save("second")
    user.open_gate()
    user.finish(process)


def test_a_token_that_never_worked_is_no_reason_to_wait(proxy):
    accept_only(proxy, "another")
    with pytest.raises(SweepError, match="refuses the token") as raised:
        open_api(proxy.address).version()
    assert not isinstance(raised.value, Paused)


@pytest.mark.parametrize(
    "prefix", ["/user/me@127.0.0.1/proxy/8265", "/api/v1/services/head:dashboard/proxy"]
)
def test_an_address_may_have_an_at_or_a_colon_in_its_path(user, prefix):
    with Proxy(prefix=prefix) as proxy:
        assert open_api(proxy.address).address == proxy.address
        user.sweep("job", "list", "--address", proxy.address)
        assert proxy.count("GET", "/api/jobs/") == 1


def test_a_vendors_address_comes_with_its_headers_which_are_renewed(user, proxy, monkeypatch):
    (user.directory / "vendor.py").write_text(f"""
from ray.dashboard.modules.dashboard_sdk import ClusterInfo

def get_job_submission_client_cluster_info(name, **_):
    print("Connecting...", end="")
    headers = {{"Authorization": "Bearer " + open("key").read(), "X-Cluster": name}}
    return ClusterInfo({proxy.address!r}, cookies={{"session": "7"}}, headers=headers)
""")
    monkeypatch.chdir(user.directory)
    Path("key").write_text("first")
    api = open_api("vendor://prod")
    Path("key").write_text("second")
    accept_only(proxy, "second")
    api.version()
    headers = proxy.seen[-1].headers
    assert (headers["x-cluster"], headers["cookie"]) == ("prod", "session=7")


def redirecting(status, address):
    def meddle(request, _):
        return httpx.Response(status, headers={"location": address + request.url.path})

    return meddle


@pytest.mark.parametrize("status", [301, 307])
def test_a_redirect_on_the_same_host_keeps_the_request_and_its_credentials(proxy, status):
    with Proxy() as front:
        front.meddle = redirecting(status, proxy.address)
        api = open_api(front.address)
        with pytest.raises(Rejected, match="entrypoint"):  # so the head has read the body
            api.submit({"entrypoint": 7})
    assert [request.method for request in proxy.seen] == ["POST"]


def test_a_redirect_to_another_host_is_named_and_gets_no_credentials(proxy):
    elsewhere = proxy.address.replace("127.0.0.1", "localhost")
    with Proxy() as front:
        front.meddle = redirecting(302, elsewhere)
        with pytest.raises(SweepError, match=f"redirects to {elsewhere}"):
            open_api(front.address, {"X-Key": "hunter2"}).version()
    assert proxy.seen == []
