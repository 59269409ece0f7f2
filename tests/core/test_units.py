import pytest

from prefect_sweep.core import units


@pytest.mark.parametrize(
    ("text", "mebibytes"),
    [
        *[(text, 4096) for text in ("4G", "4 GB", "4GiB", "4gb", "4096M")],
        ("512mb", 512),
        ("1.5G", 1536),
        (".1G", 103),
        ("1k", 1),
        ("2T", 2 * 1024**2),
    ],
)
def test_a_size_is_never_less_than_was_asked_for(text, mebibytes):
    assert units.parse_size(text) == mebibytes


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[(text, 5400) for text in ("1:30:00", "90m", "1h30m", "1.5h", "1 hour 30 minutes")],
        ("2-00:00:01", 172801),
        ("48:00:00", 172800),
        ("200ms", 1),
    ],
)
def test_time_limits_in_usual_spellings(text, seconds):
    assert units.parse_limit(text) == seconds


@pytest.mark.parametrize(
    ("parse", "text", "hint"),
    [
        (units.parse_limit, "90", "90s, 90m or 90h"),
        (units.parse_limit, "02:00", "2h0m, 2m0s"),
        (units.parse_limit, "0s", "longer than zero"),
        (units.parse_limit, "-5m", "not a duration"),
        (units.parse_limit, "1h30", "not a duration"),
        (units.parse_size, "4000", "4000MB"),
        (units.parse_size, "1,5G", "not a size"),
        (units.parse_count, "1.5", "whole number"),
        (units.parse_gpus, "a100", "a100:2"),
    ],
)
def test_unclear_amounts_are_refused_with_spellings_that_work(parse, text, hint):
    with pytest.raises(ValueError, match=hint):
        parse(text)
