from datetime import UTC, datetime

import pytest

from orchestrator.model import values
from orchestrator.model.errors import UserError
from orchestrator.model.spec.sweeps import RangeSweep, parse_range


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (values.parse_duration, "500ms", 0.5),
        (values.parse_duration, "90s", 90),
        (values.parse_duration, "1h30m", 5400),
        (values.parse_duration, "1H 30M", 5400),
        (values.parse_duration, "1.5 hours", 5400),
        (values.parse_duration, "2d", 172800),
        (values.parse_duration, 0, 0),
        (values.parse_size, "512Mi", 512 * 2**20),
        (values.parse_size, "4Gi", 4 * 2**30),
        (values.parse_size, "4G", 4 * 10**9),
        (values.parse_size, "4GB", 4 * 10**9),
        (values.parse_size, "1.5 gib", 3 * 2**29),
        (values.parse_priority, 0, 0),
        (values.parse_priority, "4000", 4000),
        (values.parse_priority, "Lowest", 0),
        (values.parse_priority, "belownormal", 1000),
        (values.parse_priority, "AboveNormal", 3000),
        (values.parse_priority, "Normal+250", 2250),
        (values.parse_priority, "Highest - 1", 3999),
        (values.parse_exit_codes, 2, (2, 2)),
        (values.parse_exit_codes, "10..20", (10, 20)),
        (values.parse_time, "2027-01-31T18:00:00Z", datetime(2027, 1, 31, 18, tzinfo=UTC)),
        (values.parse_time, "2027-01-31 19:00+01:00", datetime(2027, 1, 31, 18, tzinfo=UTC)),
        (values.parse_time, "2027-01-31 18:00", datetime(2027, 1, 31, 18)),
        (values.parse_signal, "int", "SIGINT"),
        (parse_range, "1-100", RangeSweep(1, 100)),
        (parse_range, "0 - 90 : 10", RangeSweep(0, 90, 10)),
    ],
)
def test_accepted_forms(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "text", "said"),
    [
        (values.parse_duration, 90, "write 90s, 90m or 90h"),
        (values.parse_duration, "6M", "minutes or months"),
        (values.parse_duration, "10:30", "1h30m"),
        (values.parse_duration, "1h30", "not a duration"),
        (values.parse_duration, "-5s", "not a duration"),
        (values.parse_size, 4096, "write 4096Mi"),
        (values.parse_size, "1,5G", "not a size"),
        (values.parse_priority, 4001, "out of range"),
        (values.parse_priority, -1, "out of range"),
        (values.parse_priority, "Highest+1", "out of range"),
        (values.parse_priority, "High", "Highest"),
        (values.parse_exit_codes, "20..10", "write 10..20"),
        (values.parse_exit_codes, "10-20", "10..20"),
        (values.parse_time, "01/02/2027", "ISO 8601"),
        (values.parse_timezone, "Europe/Berlim", 'did you mean "Europe/Berlin"'),
        (values.parse_timezone, "berlin", 'did you mean "Europe/Berlin"'),
        (values.parse_timezone, "CEST", "name a city's zone"),
        (values.parse_timezone, "../../etc/passwd", "unknown time zone"),
        (values.parse_signal, "SIGFOO", "unknown signal"),
        (parse_range, "9-1", "write 1-9"),
        (parse_range, "1-9:0", "at least 1"),
    ],
)
def test_refused_forms_say_why(parse, text, said):
    with pytest.raises(UserError) as caught:
        parse(text)
    assert said in f"{caught.value.message} {caught.value.remedy}"


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.25, "250ms"), (1.5, "1.5s"), (90, "1m30s"), (7205, "2h"), (9e4, "1d1h")]
)
def test_durations_print_their_two_largest_units(seconds, text):
    assert values.format_duration(seconds) == text
