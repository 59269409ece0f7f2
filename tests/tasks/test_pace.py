from prefect_sweep.tasks import _pace


def test_events_go_at_once_up_to_a_burst_and_then_at_the_servers_rate(monkeypatch):
    monkeypatch.setattr(_pace, "_recorded_at", 0.0)
    monkeypatch.setattr(_pace.time, "monotonic", lambda: 100.0)
    assert [_pace._delay(1000, 40) for _ in range(5)] == [-50, -25, 0, 25, 50]
