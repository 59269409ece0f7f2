import pytest

from prefect_sweep.core.analysis.extraction import extract
from prefect_sweep.core.jobs.exit_record import parse_record


@pytest.mark.parametrize(
    ("text", "value"),
    [("t: 1\nt: 2\n", 2), ("t: 1.0D-3\r\n", 0.001), ("t: \x1b[1m5\x1b[0m", 5), ("t: 1\rt: -2", -2)],
)
def test_the_last_match_counts(text, value):
    assert extract(r"^t: (\S+)$", text) == value


@pytest.mark.parametrize("text", ["", "t: nan", "t: inf", "t: 1,5", "t: 1e999", "t: 1\nt: ***"])
def test_an_unreadable_metric_is_never_a_number(text):
    with pytest.raises(ValueError, match=r"matches nothing|not a finite number"):
        extract(r"t: (\S+)", text)


@pytest.mark.parametrize("text", ["", "stage=done", "stage=done\nstatus=", "stage=x\nstatus=0"])
def test_a_partial_record_is_no_record(text):
    assert parse_record(text) is None


def test_times_are_read_in_any_locale():
    record = parse_record(
        "times=1,500 1,000 0,250\nclock=10,000000 11,500123\nstage=done\nstatus=0"
    )
    assert (record.wall_time, record.cpu_time) == (1.500123, 1.25)


@pytest.mark.parametrize(
    ("times", "switches", "share"),
    [
        pytest.param("1.0 1.0 0.0", "1 3", 0, id="alone"),
        pytest.param("2.0 1.0 0.0", "1 400", 0.5, id="beside one other process"),
        pytest.param("2.0 1.0 0.0", "100 2", 0, id="asleep for half of the time"),
        pytest.param("2.0 0.5 0.5", "9000 8000", 0, id="a pipeline"),
        pytest.param("1.0 1.02 0.0", "5 900", 0, id="its own threads on one core"),
        pytest.param("0.01 0.004 0.0", "0 2", None, id="too short to tell"),
    ],
)
def test_the_wait_for_a_cpu_is_estimated_from_context_switches(times, switches, share):
    record = parse_record(f"times={times}\nswitches={switches}\nstage=done\nstatus=0")
    assert record.cpu_wait == share
