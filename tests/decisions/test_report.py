"""The sums behind reports, and the other summaries that the dashboard reads."""

import csv
from datetime import datetime
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request

from orchestrator.model.states import State
from orchestrator.views.formats import report_csv
from orchestrator.views.jobs import find_job
from orchestrator.views.report import report_view
from orchestrator.views.tasks import select_tasks
from orchestrator.web import report_page
from orchestrator.web.pictures import sweep_map
from tests.support.manifests import cluster, job, node, task

HOUR = 3600


def report(rig, hours, by, *keys):
    view = report_view(rig.store, hours * HOUR, by, rig.now.wall).as_data()
    return {row[by]: tuple(row[key] for key in keys) for row in view["items"]}


def run_for(rig, hours, **outcome):
    rig.task_duration = hours * HOUR
    rig.advance(hours * HOUR)
    rig.drain(**outcome)


def test_hours_are_split_between_days_and_cut_at_the_periods_start(rig):
    rig.put(cluster(timezone="Europe/Berlin"))
    rig.put(job("long", task(cores=2), project="film"), job("next", task(sweep="1-2")))
    rig.task_duration = 25 * HOUR
    rig.advance(25 * HOUR)
    rig.end("long/t")
    run_for(rig, 1, failing=["next/t/1"])
    by_day = report(rig, 48, "day", "coreHours", "meanCores", "jobsFinished", "jobsFailed", "maxWait")
    assert by_day == {"2027-01-01": (46, pytest.approx(46 / 24), 0, 0, 0), "2027-01-02": (6, 2, 1, 1, 25 * HOUR)}
    assert report(rig, 3, "project", "coreHours", "subTasksFinished", "subTasksFailed") == {
        "film": (4, 1, 0),
        "": (2, 1, 1),
    }
    assert report(rig, 48, "owner", "coreHours", "meanWait") == {"ada": (52, 12.5 * HOUR)}
    assert report(rig, 48, "node", "coreHours", "jobsFinished") == {"node": (52, None)}
    rig.store.purge(rig.now.wall - 10 * HOUR)
    assert report(rig, 10, "owner", "coreHours") == {"ada": (20,)}
    assert report(rig, 1000, "owner", "coreHours") == {"ada": (20,)}
    rig.store.purge(rig.now.wall - 5 * HOUR)
    assert report(rig, 1000, "node", "coreHours") == {"node": (10,)}


def test_running_work_counts_until_now_on_each_of_its_nodes(rig):
    rig.put(node("a"), node("b", cores=2))
    rig.put(job("j", task(cores=3, spread=True), task("prep", type="NodePrep")))
    rig.task_duration = HOUR
    while preps := [held for held in rig.processes if not held.is_work]:
        rig.end(preps[0].label)
    rig.advance(2 * HOUR)
    assert report(rig, 2, "node", "coreHours", "subTasksFinished") == {"b": (4, 0), "a": (2, 0)}


def test_an_adopted_attempt_counts_once(make_rig):
    rig = make_rig(cores=1)
    rig.join("far")
    rig.put(job("j", requestedNodes="far"))
    rig.advance(HOUR)
    rig.lose("far")
    rig.advance(HOUR)
    rig.bring_back("far")
    rig.task_duration = 2 * HOUR
    rig.drain()
    assert report(rig, 2, "owner", "coreHours", "subTasksFinished", "subTasksFailed") == {"ada": (2, 1, 0)}


@pytest.mark.parametrize("project", ["=1+1", "+a", "-a", "@a", "\t=a", "a;=b", "a\n,=b"])
def test_no_cell_is_a_formula(rig, project):
    rig.put(job(project=project))
    text = report_csv(report_view(rig.store, HOUR, "project", rig.now.wall))
    assert len(list(csv.reader(text.splitlines()))) == 2
    for separator in ",;":
        cells = [cell.strip(' "') for row in csv.reader(text.splitlines(), delimiter=separator) for cell in row]
        assert [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))] == []


def test_failures_are_grouped_by_their_latest_attempts_and_one_shows_among_a_million(rig):
    rig.put(job("j", task(sweep="1-1000000", retries=1)))
    for label in ("j/t/1", "j/t/1", "j/t/2"):
        rig.fail(label)
    rig.end("j/t/2")
    assert [group.subtasks for group in rig.store.failure_groups(1, 9)] == [[1]]
    cells, per_cell = sweep_map(select_tasks(rig.store, find_job(rig.store, "j"))[0], 300)
    assert (len(cells), per_cell, cells[-1].title) == (300, 3334, "996867\N{EN DASH}1000000: 3,134 queued")
    assert cells[0].link == "?from=1&state=Failed"
    assert [cell.state for cell in cells[:2]] == [State.FAILED, State.QUEUED]


@pytest.mark.parametrize(
    ("start", "hours_by_day"),
    [
        ("2027-03-27T00:00+01:00", {"2027-03-27": 24, "2027-03-28": 23, "2027-03-29": 24}),
        ("2027-10-30T00:00+02:00", {"2027-10-30": 24, "2027-10-31": 25, "2027-11-01": 24}),
    ],
)
def test_the_day_on_which_the_clocks_change_has_its_true_length(rig, start, hours_by_day):
    rig.put(cluster(timezone="Europe/Berlin"))
    rig.advance(datetime.fromisoformat(start).timestamp() - rig.now.wall)
    rig.put(job())
    run_for(rig, sum(hours_by_day.values()))
    by_day = report(rig, 7 * 24, "day", "coreHours", "meanCores")
    assert {day: by_day[day] for day in hours_by_day} == {day: (hours, 1) for day, hours in hours_by_day.items()}


def test_the_charts_tell_apart_the_hour_that_comes_twice(rig, monkeypatch):
    rig.put(cluster(timezone="Europe/Berlin"))
    rig.advance(datetime.fromisoformat("2027-10-30T00:00+02:00").timestamp() - rig.now.wall)
    rig.put(job())
    run_for(rig, 36)
    monkeypatch.setattr(report_page, "time", SimpleNamespace(time=lambda: rig.now.wall))

    def cores_in_use(since):
        chart = report_page.reports(rig.store, make_mocked_request("GET", f"/reports?since={since}"))["charts"][-1]
        return [(bar.start, part.value) for bar in chart.bars for part in bar.parts]

    hours = cores_in_use("24h")
    assert len(hours) == 24
    assert hours[14:16] == [("Sun 31 Oct 02:00 CEST", "1"), ("Sun 31 Oct 02:00 CET", "1")]
    assert cores_in_use("7d") == [("Sat 30 Oct 00:00 CEST", "1"), ("Sun 31 Oct 00:00 CEST", "1")]
