"""Deadlines and estimated ends, on a virtual clock."""

import io
import sys
import time
from datetime import datetime

import pytest

from orchestrator.cli.progress import show_progress
from orchestrator.model.protocol.messages import Ending
from tests.support.manifests import cluster, job, read, task
from tests.support.rig import MIDNIGHT_2027

HOUR = 3600


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def rig(rig):
    rules = [{"when": ["AtRisk", "Late"], "channel": "page"}]
    rig.put(cluster(timezone="UTC", channels={"page": {"command": ["page"]}}, notify=rules))
    return rig


def told(rig):
    return [notice.occurrence.event for notice in rig.store.notices()]


def seconds_to(rig, field, name="j"):
    text = rig.status(name)[field]
    return text and round(datetime.fromisoformat(text).timestamp() - rig.now.wall)


def take(rig, seconds, *labels):
    """Lets time pass, and has these sub-tasks succeed after running for that long."""
    rig.advance(seconds)
    rig.task_duration = seconds
    for label in labels:
        rig.end(f"j/{label}")


def test_a_job_that_never_started_is_late_at_its_deadline_once_and_is_not_stopped(rig):
    rig.put(job(deadline="2h", desiredState="Held"))
    assert (seconds_to(rig, "deadline"), rig.core.seconds_to_next_timer(rig.now) <= 5) == (2 * HOUR, True)
    rig.advance(2 * HOUR - 1)
    assert rig.conditions() == []
    rig.advance(1)
    rig.restart()
    rig.put(job(deadline="2h"))
    rig.drain()
    assert (rig.state()[0], rig.conditions(), told(rig)) == ("Finished", ["Late"], ["Late"])


def test_a_job_that_failed_early_is_late_when_the_time_comes_even_after_a_restart(rig):
    rig.put(job(deadline="2027-01-01 07:00"))
    rig.fail("j/t")
    rig.restart()
    assert told(rig) == []
    rig.advance(7 * HOUR)
    assert (rig.conditions(), told(rig), rig.store.snapshot().deadlines) == (["Late"], ["Late"], {})


def test_a_failed_run_whose_rerun_finished_in_time_is_not_late(rig):
    rig.put(job(deadline="1h"))
    rig.fail("j/t")
    rig.do("Rerun", "j")
    rig.drain()
    rig.advance(2 * HOUR)
    assert told(rig) == []


def test_work_that_is_run_again_after_a_deadline_was_met_is_not_late(rig):
    rig.put(job(deadline="1h"))
    rig.drain()
    rig.advance(2 * HOUR)
    rig.do("Rerun", "j/t")
    rig.advance(10)
    assert (rig.running, rig.conditions(), told(rig)) == (["j/t"], [], [])


def test_work_that_ended_in_time_while_no_controller_ran_is_not_late(rig):
    rig.put(job(deadline="1h"))
    rig.runner.hang_up()
    rig.runner.end(rig.held("j/t"), Ending.SUCCEEDED)
    rig.now = rig.now._replace(wall=rig.now.wall + 2 * HOUR, monotonic=rig.now.monotonic + 2 * HOUR)
    rig.restart()
    assert (rig.state()[0], rig.conditions(), told(rig)) == ("Finished", [], [])


def test_a_later_deadline_takes_late_back(rig):
    rig.put(job(deadline="1h"))
    rig.advance(2 * HOUR)
    rig.put(job(deadline="3h"))
    assert (rig.conditions(), seconds_to(rig, "deadline")) == ([], HOUR)


@pytest.mark.parametrize(("deadline", "hours"), [("90m", 23.5), ("23:00", 23), ("7:00", 31), ("22:00", 46)])
def test_each_scheduled_run_counts_from_its_time_in_its_zone(rig, deadline, hours):
    rig.put(job(deadline=deadline, schedule={"cron": "0 22 * * *", "timezone": "America/New_York"}))
    assert rig.status()["deadline"] is None
    rig.advance(3.5 * HOUR)  # half an hour after 22:00 on New Year's Eve, whose midnight was 19 hours before ours
    assert rig.now.wall + seconds_to(rig, "deadline") == MIDNIGHT_2027 + (hours - 19) * HOUR


@pytest.mark.parametrize(
    ("deadline", "words"),
    [("2027-01-31", "start of that day or its end"), ("soon", "not a deadline"), ("4", "no unit"), ("25:00", "not a")],
)
def test_a_deadline_that_could_mean_two_things_is_refused(deadline, words):
    (problem,) = read(job(deadline=deadline)).diagnostics
    assert words in problem.message


def test_one_date_for_all_runs_of_a_schedule_gets_a_warning():
    (problem,) = read(job(deadline="2027-01-31 18:00", schedule={"cron": "@daily"})).diagnostics
    assert problem.code == "fixed-deadline"


def test_a_sweep_is_estimated_from_its_own_sub_tasks_and_is_at_risk_long_before_it_is_late(rig):
    rig.put(job("j", task(sweep="1-20"), deadline="15m"))
    rig.advance(5)
    assert rig.status()["estimatedEnd"] is None
    take(rig, 100, "t/1", "t/2")
    rig.advance(1)
    assert (seconds_to(rig, "estimatedEnd"), rig.conditions(), told(rig)) == (899, ["AtRisk"], ["AtRisk"])
    rig.restart()
    rig.advance(1)
    assert (seconds_to(rig, "estimatedEnd"), told(rig)) == (898, ["AtRisk"])
    rig.put(job("j", task(sweep="1-4"), deadline="15m"))
    rig.let_stops_happen()
    rig.advance(30)
    assert (seconds_to(rig, "estimatedEnd"), rig.conditions()) == (68, [])
    rig.drain()
    assert rig.status()["estimatedEnd"] is None


def test_an_earlier_run_gives_the_times_of_tasks_that_have_yet_to_start(rig):
    tasks = [task("split"), task("map", sweep="1-4", dependsOn="split"), task("merge", dependsOn="map")]
    rig.put(job("j", *tasks))
    take(rig, 10, "split")
    take(rig, 100, "map/1", "map/2")
    take(rig, 100, "map/3", "map/4")
    take(rig, 50, "merge")
    rig.do("Rerun", "j")
    rig.advance(2)
    assert seconds_to(rig, "estimatedEnd") == 8 + 200 + 50


def test_a_waiting_job_is_at_risk_once_it_is_too_late_to_start(rig):
    rig.put(job())
    take(rig, 600, "t")
    rig.put(job(run="2", deadline="1h", desiredState="Held"))
    rig.advance(2990)
    assert rig.conditions() == []
    rig.advance(20)
    assert (rig.conditions(), told(rig), rig.status()["estimatedEnd"]) == (["AtRisk"], ["AtRisk"], None)


def test_an_earlier_run_shows_that_the_later_frames_take_longer(rig):
    rig.put(job("j", task(sweep="1-4")))
    take(rig, 10, "t/1", "t/2")
    take(rig, 100, "t/3", "t/4")
    rig.do("Rerun", "j")
    take(rig, 10, "t/1", "t/2")
    rig.advance(2)
    assert seconds_to(rig, "estimatedEnd") == 98


@pytest.mark.parametrize(("age", "mean"), [(30, (10 + 30 + 20) / 3), (3000, (10 + 40 + 40) / 3)])
def test_running_sub_tasks_that_outlast_the_finished_ones_raise_the_estimate_up_to_a_bound(rig, age, mean):
    rig.put(job("j", task(sweep="1-1003")))
    take(rig, 10, "t/1")
    rig.restart()
    rig.advance(age - 10)
    queued_rounds = 500
    assert seconds_to(rig, "estimatedEnd") == queued_rounds * mean + age / 10


def test_a_run_by_hand_after_its_times_deadline_is_late_but_nobody_is_told(rig):
    rig.put(job(deadline="1h", schedule={"cron": "0 3 * * *"}))
    rig.do("Rerun", "j")  # for yesterday's time
    assert (rig.conditions(), told(rig)) == (["Late"], [])
    rig.drain()
    rig.advance(3 * HOUR)
    rig.drain()
    rig.advance(6 * HOUR)
    rig.do("Rerun", "j")
    rig.drain()
    assert told(rig) == []


@pytest.mark.parametrize("earlier_runs", [0, 1])
def test_a_scheduled_run_that_starts_after_its_deadline_is_told_as_late(rig, earlier_runs):
    rig.put(job(deadline="1h", schedule={"cron": "0 3 * * *"}))
    if earlier_runs:
        rig.advance(3 * HOUR)
        rig.drain()
    rig.now = rig.now._replace(wall=rig.now.wall + 30 * HOUR, monotonic=rig.now.monotonic + 30 * HOUR)
    rig.restart()
    rig.advance(1)
    assert (rig.conditions(), told(rig)) == (["Late"], ["Late"])


def test_a_scheduled_run_whose_parent_never_runs_is_late(rig):
    rig.put(job(deadline="1h", schedule={"cron": "0 3 * * *"}, dependsOn=["absent"]))
    rig.advance(3 * HOUR)
    rig.advance(HOUR)
    assert (rig.starts, told(rig)) == ([], ["Late"])


def test_the_progress_bar_counts_down_to_the_estimated_end(rig, monkeypatch):
    rig.put(job("j", task(sweep="1-4")))
    take(rig, 100, "t/1", "t/2")
    rig.advance(1)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(time, "time", lambda: rig.now.wall)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("orchestrator.cli.progress._FIRST_DRAW_AFTER", 0)
    with show_progress(rig.store) as show:
        show([rig.store.record(1)])
    assert "01:39 left" in terminal.getvalue()
