import asyncio
from bisect import bisect_right
from types import SimpleNamespace

import pytest
from prefect.settings import PREFECT_API_URL, PREFECT_CLOUD_API_URL, temporary_settings

from prefect_sweep.tasks import _pace

CLOUD = "http://127.0.0.1:1/api"  # never contacted


@pytest.fixture
def send(monkeypatch):
    """Paces the starts and ends of 2,000 tasks on a made-up clock. Returns the time of each."""
    clock = SimpleNamespace(now=0.0)

    async def sleep(seconds):
        clock.now += max(seconds, 1e-6)

    async def send_all():
        pace, times = _pace.Pace(SimpleNamespace(failed=False)), []
        for traffic in [_pace.START, _pace.END] * 2000:
            await pace.wait(traffic)
            times.append(clock.now)
        return times

    def send(api):
        with temporary_settings({PREFECT_API_URL: api, PREFECT_CLOUD_API_URL: CLOUD}):
            return asyncio.run(send_all())

    monkeypatch.setattr(_pace, "_recorded_at", 0.0)
    monkeypatch.setattr(_pace, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(_pace, "asyncio", SimpleNamespace(Lock=asyncio.Lock, sleep=sleep))
    return send


def test_events_go_at_once_up_to_a_burst_and_then_at_the_servers_rate(send):
    times = send("http://127.0.0.1:2/api")
    assert (times[1999], times[-1]) == pytest.approx((0, 75), abs=0.01)


def test_cloud_gets_fewer_than_2000_logs_and_events_in_any_minute(send):
    times = send(f"{CLOUD}/accounts/a/workspaces/w")
    most = max(bisect_right(times, start + 60) - index for index, start in enumerate(times))
    assert 1500 < most * 3 < 2000  # a start, like an end, is three of them


def test_the_setting_gives_a_larger_plan_its_rate(send, monkeypatch):
    monkeypatch.setenv("PREFECT_SWEEP_EVENTS_PER_SECOND", "100")
    assert send(f"{CLOUD}/accounts/a/workspaces/w")[-1] == pytest.approx(117, abs=0.01)
