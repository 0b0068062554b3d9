"""Schedules as people write them, and the times that they give."""

from datetime import UTC, date, datetime, timedelta
from itertools import islice, product

import msgspec
import pytest

from orchestrator.manifest.together import check_together
from orchestrator.model.spec.cron import parse_cron
from orchestrator.model.spec.schedules import Overlap, Schedule, schedule_of, time_text
from tests.support.manifests import document_of, job, job_template, job_text, read

FRIDAY = datetime(2027, 1, 1, tzinfo=UTC).timestamp()


def schedule(**fields):
    return schedule_of(document_of(job(schedule=fields))["spec"])


def first_times(of, number=40, after=FRIDAY):
    return [time_text(time, of.timezone) for time in islice(of.times_after(after), number)]


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("0 8 * * Sat-Sun", "0 8 * * 0,6"),
        ("0 8 * * MON-SUN", "0 8 * * *"),
        ("0 8 * * 5-1", "0 8 * * 5,6,0,1"),
        ("0 8 * * 7-2", "0 8 * * 0,1,2"),
        ("0 8 * * 7-0", "0 8 * * 0"),
        ("0 8 * * Fri-Tue/2", "0 8 * * 5,0,2"),
        ("0 8 * * wed,Saturday-sunday", "0 8 * * 3,6,0"),
        ("0 8 * * Tues,THURS", "0 8 * * 2,4"),
        ("0 8 * * Friday#2", "0 8 * * 5#2"),
        ("0 8 1 November-Feb *", "0 8 1 11,12,1,2 *"),
        ("0 8 1 Sept-Mar/3 *", "0 8 1 9,12,3 *"),
        ("0 8 30-2 * *", "0 8 30,31,1,2 * *"),
        ("50-10/10 22-1 * * *", "50,0,10 22,23,0,1 * * *"),
        ("0 8 ? * Mon", "0 8 * * 1"),
        ("0 8 15 * ?", "0 8 15 * *"),
    ],
)
def test_other_crons_spellings(written, plain):
    assert first_times(schedule(cron=written)) == first_times(schedule(cron=plain))


def test_every_range_of_days_goes_forward_from_its_first_day_to_its_last():
    for first, last in product(range(7), repeat=2):
        times = islice(schedule(cron=f"0 0 * * {first}-{last}").times_after(FRIDAY), 7)
        week = [*range(7), *range(7)]
        expected = week[first : week.index(last, first) + 1]
        assert {datetime.fromtimestamp(time, UTC).isoweekday() % 7 for time in times} == set(expected)


@pytest.mark.parametrize(
    "cron", ["30 2 * * mon-fri", "0 0 * * 0-7", "0 0 * * sat-7", "0 0 lw jan-jun/2 *", "0 0 * * 5l"]
)
def test_what_the_first_release_read_is_stored_as_it_was(cron):
    assert parse_cron(cron.upper()).expression == cron
    stored = msgspec.json.encode({"cron": cron, "timezone": "UTC", "overlap": "Skip"})
    assert msgspec.json.decode(stored, type=Schedule) == schedule(cron=cron, timezone="UTC")


@pytest.mark.parametrize("cron", ["CRON_TZ=Asia/Tokyo 0 0 * * *", "TZ=Asia/Tokyo  @daily", 'TZ="Asia/Tokyo" 0 0 * * ?'])
def test_a_leading_zone(cron):
    assert first_times(schedule(cron=cron), 1) == ["2027-01-02T00:00:00+09:00"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"cron": "0 30 2 * * ?"}, "first field is the seconds, write '30 2 * * ?'"),
        ({"cron": "0 30 2 * * ? 2027"}, "no field for the seconds, a year"),
        ({"cron": "@every 90m"}, "schedule: {every: 90m}"),
        ({"cron": "0 8 * * Sat-Sunny"}, "bad day-of-week"),
        ({"cron": "0 8 * * Sat-Sun/0"}, "bad day-of-week"),
        ({"cron": "0 25-2 * * *"}, "bad hour"),
        ({"cron": "TZ=Europe/Berln 0 8 * * *"}, 'did you mean "Europe/Berlin"'),
        ({"cron": "TZ=UTC"}, "not five fields"),
        ({"cron": "TZ=UTC 0 8 * * *", "timezone": "Asia/Tokyo"}, "cron names the zone UTC"),
        ({"cron": "@daily", "every": "1d"}, "both cron and every"),
        ({"timezone": "UTC"}, 'no "cron" or "every"'),
        ({"evry": "1h"}, 'did you mean "every"'),
        ({"every": 90}, "has no unit"),
        ({"every": "0s"}, "from 1s to 366d"),
        ({"every": "1500ms"}, "whole seconds"),
        ({"every": "1h", "except": ["01/02/2027"]}, "year-month-day"),
        ({"every": "1h", "except": "2027-02-30"}, "is not a date"),
        ({"every": "1h", "except": ["2027-01-01"] * 1001}, "the limit is 1,000"),
    ],
)
@pytest.mark.parametrize("manifest", [job, lambda **spec: job_template(defaults=spec)])
def test_a_faulty_schedule_gets_one_error(manifest, fields, said):
    (error,) = read(manifest(schedule=fields)).diagnostics
    assert error.severity == "error"
    assert said in f"{error.message}; {error.help}"


@pytest.mark.parametrize(
    ("cron", "matched", "remedy"),
    [
        ("*/90 * * * *", "0", "every: 90m"),
        ("0-59/90 * * * *", "0", "every: 90m"),
        ("5/45 * * * *", "5,50", "every: 45m"),
        ("0 */36 * * *", "0", "every: 36h"),
        ("0 0 */14 * *", "1,15,29", "every: 14d"),
        ("0 0 1 */5 *", "1,6,11", "write 1,6,11"),
        ("0 0 * * */2", "0,2,4,6", "every: 2d"),
    ],
)
def test_a_step_that_misleads_gets_a_warning(cron, matched, remedy):
    (warning,) = read(job(schedule={"cron": cron})).diagnostics
    assert (warning.severity, warning.code) == ("warning", "uneven-step")
    assert warning.message.endswith(f"only {matched}")
    assert remedy in warning.help


@pytest.mark.parametrize("cron", ["*/15 */6 */1 */3 *", "*/60 */24 * * *", "0 9-17/5 * * *", "0 0 1-7 * */7"])
def test_an_even_or_deliberate_step_gets_none(cron):
    assert read(job(schedule={"cron": cron})).diagnostics == []


def test_an_interval_is_counted_from_the_epoch():
    assert first_times(schedule(every="90m"), 2, FRIDAY - 0.5) == [
        "2027-01-01T00:00:00+00:00",
        "2027-01-01T01:30:00+00:00",
    ]
    assert first_times(schedule(every="7d"), 1) == ["2027-01-07T00:00:00+00:00"]


@pytest.mark.parametrize("times", ["cron: '0 */12 * * *'", "every: 12h"])
def test_dates_are_skipped_in_the_schedules_zone(times):
    text = job_text(f"schedule: {{{times}, timezone: Pacific/Auckland, except: [2027-01-02, 2027-1-3]}}\n")
    skipping = schedule_of(document_of(text + "  tasks: [{name: t, command: x}]")["spec"])
    assert [time[:10] for time in first_times(skipping, 2)] == ["2027-01-04"] * 2
    assert time_text(skipping.latest_until(FRIDAY + 2 * 86400), skipping.timezone)[:10] == "2027-01-01"


@pytest.mark.parametrize("times", [{"cron": "* * * * *"}, {"cron": "", "every": 60}])
def test_the_most_dates_in_a_row_are_crossed_both_ways(times):
    dates = frozenset(date(2027, 1, 1) + timedelta(days) for days in range(1000))
    skipping = Schedule(timezone="UTC", overlap=Overlap.SKIP, except_dates=dates, **times)
    assert skipping.next_after(FRIDAY - 1) == FRIDAY + 1000 * 86400
    assert skipping.latest_until(FRIDAY + 1000 * 86400 - 1) == FRIDAY - 60


@pytest.mark.parametrize(
    ("parent", "child", "codes"),
    [
        ({"every": "30m"}, {"every": "90m"}, []),
        ({"every": "1h"}, {"every": "90m"}, ["unmatched-times"]),
        ({"every": "1h", "except": "2027-12-25"}, {"every": "1h"}, ["unmatched-times"]),
        ({"every": "1h", "except": "2027-12-25"}, {"every": "1h", "except": "2027-12-25"}, []),
    ],
)
def test_same_run_is_warned_of_where_the_parent_skips_a_time(parent, child, codes):
    files = [read(job("p", schedule=parent)), read(job("c", schedule=child, dependsOn={"job": "p", "sameRun": True}))]
    assert [entry.code for entry in check_together(files)] == codes
