from datetime import datetime

import pytest
from msgspec.structs import replace

from orchestrator.core.state.timers import Now
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.messages import Ending
from orchestrator.views.answers import iso_time
from tests.support.manifests import cluster, job, job_template, task, template, text_of
from tests.support.rig import MIDNIGHT_2027

HOUR, DAY = 3600, 86400


def scheduled(cron="0 2 * * *", name="j", overlap=None, timezone="UTC", **spec):
    return job(name, schedule={"cron": cron, "timezone": timezone, "overlap": overlap}, **spec)


def go_to(rig, time):
    rig.advance(datetime.fromisoformat(time).timestamp() - rig.now.wall)


def times(rig, name="j"):
    return [held.definition.scheduled_time for held in rig.starts if held.definition.job == name]


def hours(rig, name="j"):
    return [int(time[11:13]) for time in times(rig, name)]


def be_down(rig, seconds):
    rig.now = Now(rig.now.wall + seconds, rig.now.monotonic + seconds)
    rig.restart()


def test_nothing_runs_before_the_first_time_and_then_each_time_is_a_new_run(rig):
    (step,) = rig.put(scheduled())
    assert step.message == "1 sub-task to run; it waits for its first time, 2027-01-01T02:00:00+00:00"
    rig.advance(2 * HOUR - 1)
    assert (rig.state(), rig.explain()["estimatedStart"]) == (("Queued", "Scheduled"), rig.status()["nextTime"])
    assert rig.core.seconds_to_next_timer(rig.now) == 1
    for seconds in (1, DAY):
        rig.advance(seconds)
        rig.drain()
    assert times(rig) == ["2027-01-01T02:00:00+00:00", "2027-01-02T02:00:00+00:00"]
    assert [(run.id, run.state, bool(run.next_time)) for run in rig.store.jobs()] == [
        (1, "Finished", False),
        (2, "Finished", True),
    ]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("overlap", ["Skip", "Queue", "Replace"])
@pytest.mark.parametrize(
    ("start", "cron", "expected"),
    [
        ("2027-03-28T00:10+01:00", "30 2 * * *", ["03:00+02"]),
        ("2027-03-28T00:10+01:00", "15,45 1-3 * * *", ["01:15+01", "01:45+01", "03:00+02", "03:15+02", "03:45+02"]),
        ("2027-03-28T00:10+01:00", "@hourly", ["01:00+01", "03:00+02", "04:00+02", "05:00+02"]),
        ("2027-10-31T00:10+02:00", "30 2 * * *", ["02:30+02"]),
        ("2027-10-31T00:10+02:00", "@hourly", ["01:00+02", "02:00+02", "02:00+01", "03:00+01"]),
    ],
)
def test_once_for_each_time_across_daylight_saving(rig, start, cron, expected, overlap, restarts):
    go_to(rig, start)
    rig.put(scheduled(cron, timezone="Europe/Berlin", overlap=overlap))
    for _ in range(24):
        be_down(rig, 600) if restarts else rig.advance(600)
        rig.drain()
    assert [time[11:16] + time[19:22] for time in times(rig)] == expected


def test_of_the_times_missed_only_the_latest_runs_even_if_the_last_result_was_still_on_the_node(rig):
    rig.put(scheduled("@hourly"))
    rig.advance(HOUR)
    rig.runner.hang_up()
    rig.runner.end(rig.held("j/t"), Ending.SUCCEEDED)
    be_down(rig, 400 * DAY + 5.5 * HOUR)
    rig.drain()
    assert times(rig) == ["2027-01-01T01:00:00+00:00", "2028-02-05T06:00:00+00:00"]


def test_a_clock_that_goes_back_repeats_nothing_even_after_an_edit(rig):
    rig.put(scheduled("@hourly"))
    rig.advance(HOUR)
    rig.drain()
    rig.advance(1, wall=-1800)
    rig.put(scheduled("0 */1 * * *"))
    for _ in range(3):
        rig.advance(1800)
        rig.drain()
    assert hours(rig) == [1, 2]


@pytest.mark.parametrize(
    ("overlap", "expected", "states"),
    [
        ("Skip", [1, 4], ["Finished"] * 2),
        ("Queue", [1, 2, 3, 4], ["Finished"] * 4),
        ("Replace", [1, 3, 4], ["Canceled", "Canceled", "Finished", "Finished"]),
    ],
)
def test_overlap(rig, overlap, expected, states):
    rig.put(scheduled("@hourly", overlap=overlap))
    for _ in range(3):
        rig.advance(HOUR)
        rig.restart()
        assert rig.running == ["j/t"]
    assert len(rig.status()["queuedTimes"]) == 2 * (overlap == "Queue")
    rig.drain()
    rig.advance(HOUR)
    rig.drain()
    assert (hours(rig), [run.state for run in rig.store.jobs()]) == (expected, states)


def test_the_queue_of_times_is_bounded(rig):
    rig.put(scheduled("* * * * *", overlap="Queue"))
    for _ in range(103):
        rig.advance(60)
    assert len(rig.status()["queuedTimes"]) == 100


def test_a_cancel_belongs_to_one_run_but_desired_state_and_removal_stop_the_schedule(rig):
    rig.put(scheduled("@hourly"))
    rig.do("Cancel", "j")
    rig.advance(HOUR)
    rig.drain()
    for stop in (lambda: rig.put(scheduled("@hourly", desiredState="Held")), lambda: rig.remove("j.yaml")):
        stop()
        rig.advance(1.5 * HOUR)
        assert rig.status()["nextTime"] is None
        rig.put(scheduled("@hourly"))
        rig.advance(HOUR / 2)
        rig.drain()
    assert hours(rig) == [1, 3, 5]


def test_an_edit_made_while_no_controller_ran_comes_before_the_missed_time(rig):
    rig.put(scheduled())
    del rig.files["j.yaml"]
    be_down(rig, DAY)
    rig.advance(10)
    assert (times(rig), rig.state()) == ([], ("Canceled", "ManifestRemoved"))


def test_the_clusters_time_zone_applies_and_its_edit_moves_the_next_time(rig):
    rig.put(cluster(timezone="Asia/Tokyo"), path="cluster.yaml")
    rig.put(scheduled(timezone=None))
    go_to(rig, "2027-01-02T02:00+09:00")
    rig.drain()
    rig.put(cluster(timezone="UTC"), path="cluster.yaml")
    go_to(rig, "2027-01-02T02:00Z")
    assert times(rig) == ["2027-01-02T02:00:00+09:00", "2027-01-02T02:00:00+00:00"]


def test_a_rerun_keeps_its_time_or_before_the_first_takes_the_latest(rig):
    rig.put(scheduled())
    for _ in range(2):
        rig.do("Rerun", "j")
        rig.drain()
    rig.advance(2 * HOUR)
    assert [time[:13] for time in times(rig)] == ["2026-12-31T02", "2026-12-31T02", "2027-01-01T02"]
    with pytest.raises(UserError, match="needs a manifest in the watched folder"):
        rig.submit(scheduled(name="loose"))


def test_each_run_passes_policy_and_a_template_may_give_the_schedule(rig):
    hourly = {"schedule": {"cron": "@hourly"}}
    rig.put(job_template(defaults=hourly))
    rig.put(job(template="students"))
    for _ in range(2):
        rig.advance(HOUR)
        rig.drain()
    rig.put(job_template(defaults=hourly, users=["grace"]))
    rig.advance(HOUR)
    assert (hours(rig), rig.state()) == ([1, 2], ("Failed", "RefusedByTemplate"))


def every(interval="90m", **fields):
    return job(schedule={"every": interval, "timezone": "UTC", **fields})


def clock_times(rig):
    return [time[11:16] for time in times(rig)]


@pytest.mark.parametrize("upset", ["nothing", "restart", "edit", "clock back"])
def test_an_interval_neither_drifts_nor_repeats(rig, upset):
    rig.advance(1234.5)
    rig.put(every())
    for step in range(18):
        rig.advance(20 * 60)
        rig.drain()
        if upset == "restart":
            be_down(rig, 1)
        elif upset == "edit":
            rig.put(every(["1h30m", "5400s"][step % 2], overlap=["Skip", "Queue"][step % 2]))
        elif upset == "clock back":
            rig.advance(1, wall=-HOUR / 2)
            rig.advance(HOUR / 2)
    assert clock_times(rig) == ["01:30", "03:00", "04:30", "06:00"]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2027-03-28T00:10+01:00", ["01:00+01", "03:30+02", "05:00+02"]),
        ("2027-10-31T00:10+02:00", ["00:30+02", "02:00+02", "02:30+01"]),
    ],
)
def test_an_interval_is_elapsed_time_across_daylight_saving(rig, start, expected):
    go_to(rig, start)
    rig.put(every(timezone="Europe/Berlin"))
    for _ in range(8):
        rig.advance(1800)
        rig.drain()
    assert [time[11:16] + time[19:22] for time in times(rig)] == expected


def test_a_new_interval_starts_from_now_and_an_outage_runs_only_the_latest_time(rig):
    rig.put(every())
    rig.advance(3 * HOUR)
    rig.drain()
    rig.put(every("1h"))
    assert rig.status()["nextTime"] == iso_time(MIDNIGHT_2027 + 4 * HOUR)
    be_down(rig, 400 * DAY + 2.5 * HOUR)
    assert clock_times(rig) == ["03:00", "05:00"]


def nightly(*skipped):
    return job(schedule={"cron": "0 2 * * *", "timezone": "UTC", "except": list(skipped)})


def days(rig):
    return [int(time[8:10]) for time in times(rig)]


def test_a_skipped_date_has_no_run_and_an_edit_of_the_dates_applies_at_once(rig):
    rig.put(nightly("2027-01-01", "2027-01-03"))
    assert rig.status()["nextTime"] == iso_time(MIDNIGHT_2027 + DAY + 2 * HOUR)
    rig.put(nightly("2027-01-02", "2027-01-03"))
    for _ in range(8):
        rig.advance(DAY / 2)
        rig.drain()
        rig.restart()
    assert days(rig) == [1, 4]


@pytest.mark.parametrize(("skipped", "expected"), [("2027-01-02", [1]), ("2027-12-25", [2])])
def test_dates_that_were_added_during_an_outage_decide_which_missed_time_runs(rig, skipped, expected):
    rig.put(nightly())
    rig.files["j.yaml"] = text_of(nightly(skipped))
    be_down(rig, 1.5 * DAY)
    assert days(rig) == expected


def test_a_jobs_interval_replaces_its_templates_cron_and_keeps_its_holidays(rig):
    rig.put(job_template(defaults={"schedule": {"cron": "0 2 * * *", "except": "2027-01-01"}}))
    rig.put(job(template="students", schedule={"every": "90m", "timezone": "UTC"}))
    assert "cron" not in rig.spec()["schedule"]
    assert rig.status()["nextTime"] == iso_time(MIDNIGHT_2027 + DAY)


def test_a_schedule_outlasts_the_purging_of_history(rig):
    rig.put(scheduled())
    for seconds in (2 * HOUR, DAY):
        rig.advance(seconds)
        rig.drain()
    assert rig.store.purge(rig.now.wall + 1)[0] == [1]
    be_down(rig, DAY)
    assert len(times(rig)) == 3


def batch(rig, **parent):
    rig.put(scheduled("@hourly", "child", dependsOn=[{"job": "parent", "sameRun": True}], onChange="Rerun"))
    rig.put(scheduled("@hourly", "parent", **parent))
    rig.advance(HOUR)


def test_a_child_never_uses_an_earlier_parent(rig):
    batch(rig)
    assert rig.drain() == ["parent/t", "child/t"]
    rig.advance(HOUR)
    assert rig.drain(failing=["parent/t"]) == ["parent/t"]
    assert rig.state("child") == ("Queued", "ParentFailed")
    rig.advance(HOUR)
    assert (rig.drain(), hours(rig, "child")) == (["parent/t", "child/t"], [1, 3])


def test_a_child_whose_parent_skipped_its_time_does_not_take_another(rig):
    batch(rig)
    rig.do("Cancel", "child")
    rig.advance(HOUR)
    assert rig.drain() == ["parent/t"]
    assert 'the run of "parent" for 2027-01-01T02:00:00+00:00, which does not' in rig.status("child")["message"]


def test_a_child_waits_for_a_queued_time_and_is_not_disturbed_by_later_runs(rig):
    batch(rig, overlap="Queue")
    rig.do("Cancel", "child")
    rig.advance(HOUR)
    assert rig.state("child") == ("Queued", "WaitingForParent")
    rig.advance(HOUR)
    rig.drain()
    assert (hours(rig, "parent"), hours(rig, "child"), rig.conditions("child")) == ([1, 2, 3], [2], [])


def test_with_no_schedule_the_same_run_is_the_one_with_that_run_value(rig):
    def child(day):
        return job("child", task(), run=day, dependsOn={"job": "parent", "sameRun": True})

    rig.put(job("parent", run="mon"))
    rig.drain()
    rig.put(child("tue"))
    assert rig.state("child") == ("Queued", "ParentMissing")
    rig.put(job("parent", run="tue"))
    assert rig.drain() == ["parent/t", "child/t"]
    rig.put(child("mon"))
    assert rig.drain() == ["child/t"]


def test_a_child_keeps_up_with_a_parent_that_is_replaced(rig):
    rig.put(scheduled("0 * * * *", "child", dependsOn={"job": "parent", "sameRun": True}))
    rig.put(scheduled("0 * * * *", "parent", "Replace"))
    rig.advance(HOUR)
    rig.advance(HOUR)
    rig.drain()
    assert (hours(rig, "parent"), hours(rig, "child")) == ([1, 2], [2])


def test_a_rerun_does_not_restart_the_schedule_of_a_removed_manifest(rig):
    rig.put(scheduled())
    rig.advance(2 * HOUR)
    rig.drain()
    rig.remove("j.yaml")
    rig.advance(60)
    rig.do("Rerun", "j")
    rig.drain()
    assert (rig.status()["nextTime"], rig.conditions()) == (None, ["ManifestMissing"])
    rig.advance(DAY)
    rig.put(scheduled())
    assert times(rig) == ["2027-01-01T02:00:00+00:00"] * 2


def test_queued_times_are_not_dropped_in_silence(rig):
    rig.put(scheduled(overlap="Queue"))
    for seconds in (2 * HOUR, DAY):
        rig.advance(seconds)
    rig.put(job())
    assert "1 queued time dropped, as the schedule has stopped" in [event.message for _, event in rig.store.events()]


def test_a_schedule_that_arrives_in_a_repeated_hour_does_not_take_a_time_that_has_passed(rig):
    go_to(rig, "2027-10-31T02:15+01:00")
    rig.put(scheduled("45 2 * * *", timezone="Europe/Berlin"))
    go_to(rig, "2027-11-01T02:45+01:00")
    assert times(rig) == ["2027-11-01T02:45:00+01:00"]


@pytest.mark.parametrize("how", ["running", "restart", "purged"])
def test_a_schedule_recovers_from_a_clock_that_ran_ahead_and_runs_no_time_twice(rig, how):
    rig.put(scheduled("@hourly"))
    for jump in (HOUR, 3 * HOUR):
        rig.advance(1, wall=jump)
        rig.drain()
    rig.now = Now(rig.now.wall - 3 * HOUR - 60, rig.now.monotonic)
    rig.restart() if how == "restart" else rig.scan()
    assert rig.status()["nextTime"] == iso_time(MIDNIGHT_2027 + 2 * HOUR)
    for _ in range(6):
        rig.advance(HOUR)
        rig.drain()
        while how == "purged" and rig.store.purge(rig.now.wall + DAY)[1]:
            pass
    assert hours(rig) == [1, 4, 2, 3, 5, 6]


def test_a_schedule_that_was_accepted_while_the_clock_was_ahead_gets_its_first_time(rig):
    rig.advance(1, wall=365 * DAY)
    rig.put(scheduled())
    rig.advance(1, wall=-365 * DAY)
    rig.advance(2 * HOUR)
    assert times(rig) == ["2027-01-01T02:00:00+00:00"]
    assert "ClockWentBack" in [event.reason for _, event in rig.store.events()]


def test_the_memory_of_served_times_stays_small_and_forgets_none(rig):
    rig.put(scheduled("@hourly"))
    for _ in range(30):
        rig.advance(2 * HOUR)
        rig.drain()
    table = rig.store.newest_run("j").timetable
    assert len(table.served) == 20
    assert all(table.span_of(datetime.fromisoformat(time).timestamp()) for time in times(rig))


def test_times_with_no_zone_take_the_machines_from_the_cores_inputs(rig):
    rig.put(scheduled("30 2 * * *", timezone=None))
    rig.machine = replace(rig.machine, timezone="JST-9")
    rig.restart()
    rig.put(job("held", holdUntil="2027-01-01 10:00"))
    rig.put(template(nodes="*", availability={"windows": [{"from": "09:00", "to": "11:00"}]}))
    assert rig.status()["nextTime"] == iso_time(MIDNIGHT_2027 + 17.5 * HOUR)
    assert rig.explain("held")["estimatedStart"] == iso_time(MIDNIGHT_2027 + HOUR)
    assert rig.store.nodes()[0].message == "is open until Fri 11:00 JST"


@pytest.mark.parametrize("behind", [400 * DAY, 9 * HOUR])
def test_a_clock_that_was_briefly_behind_starts_no_run_for_a_time_before_the_job_existed(rig, behind):
    rig.advance(10 * HOUR)
    rig.put(scheduled())
    rig.advance(1, wall=-behind)
    rig.advance(30, wall=behind + 30)
    assert (times(rig), rig.status()["nextTime"]) == ([], iso_time(MIDNIGHT_2027 + DAY + 2 * HOUR))
