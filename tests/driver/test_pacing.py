from itertools import pairwise

from prefect_sweep.driver.pacing import Pacing


def gaps(news):
    pacing, times = Pacing(), []
    for now in range(600):
        if pacing.due(now):
            pacing.asked(now)
            times.append(now)
        if news:
            pacing.expect_news(now)
    return [later - earlier for earlier, later in pairwise(times)]


def test_questions_are_ten_seconds_apart_however_much_happens():
    assert set(gaps(news=True)) == {10}


def test_questions_back_off_to_one_a_minute_while_nothing_does():
    quiet = gaps(news=False)
    assert quiet == sorted(quiet)
    assert (quiet[0], quiet[-1]) == (10, 60)
