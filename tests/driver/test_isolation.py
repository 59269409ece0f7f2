"""What goes wrong for one run, or with the clock, does not stop a driver."""

from prefect_sweep.driver.collect import Collector
from tests.simulation.history import History, enqueued, restore


def calm_history(*sizes):
    history = History(0, crash_at=0)
    restore(enqueued(tuple((jobs, 1, 1) for jobs in sizes)))
    history.wanted = dict.fromkeys(range(1, len(sizes) + 1), True)
    history.cluster.faults, history.cluster.limit, history.cluster.cap = 0, None, None
    return history


def test_an_unforeseen_error_in_one_run_leaves_the_others_alone(monkeypatch):
    history, collect = calm_history(2, 2), Collector.collect

    def fail_for_the_first(self, epoch):
        changed = collect(self, epoch)
        if self._run.id == 1:
            raise ZeroDivisionError
        return changed

    monkeypatch.setattr(Collector, "collect", fail_for_the_first)
    driver, failed = history.driver(), set()
    for _ in range(60):
        failed |= driver.step(history.wanted).errors.keys()
        history.cluster.pass_time(10)
    assert failed == {1}
    assert {("/run2", 1), ("/run2", 2)} <= history.cluster.succeeded


def test_a_clock_that_is_set_back_an_hour_does_not_stall_the_driver():
    history, offset = calm_history(4), [3600]
    object.__setattr__(history.context, "clock", lambda: history.cluster.now + offset[0])
    driver = history.driver()
    while not history.cluster.succeeded:
        driver = history.step(driver)
    offset[0], set_back_at = 0, history.cluster.now
    while not history.ended():
        driver = history.step(driver)
    assert history.cluster.now - set_back_at < 600
