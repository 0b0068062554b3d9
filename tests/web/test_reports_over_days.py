"""A real controller's reports on work that ran for three days, across a change of the clocks."""

import csv
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.manifests import cluster, job
from tests.support.rig import Rig
from tests.web.conftest import Site

pytestmark = pytest.mark.slow

BERLIN = ZoneInfo("Europe/Berlin")


def midnight(day):
    return datetime.combine(day, time(), BERLIN).timestamp()


def hours_of(day):
    return (midnight(day + timedelta(1)) - midnight(day)) / 3600


@pytest.mark.parametrize("length", [23, 25])
def test_the_command_the_api_and_the_csv_give_each_day_its_true_length(workspace, length):
    today = datetime.now(UTC).date()
    change = next(day for day in (today - timedelta(back) for back in range(3, 400)) if hours_of(day) == length)
    expected = {date.isoformat(day): hours_of(day) for day in (change + timedelta(step) for step in (-1, 0, 1))}
    settings = cluster(timezone="Europe/Berlin", historyRetention="500d")

    workspace.state.mkdir()
    rig = Rig(workspace.state)
    rig.advance(1, wall=midnight(change - timedelta(1)) - rig.now.wall)
    rig.put(settings)
    rig.submit(job())
    rig.task_duration = 3600 * sum(expected.values())
    rig.advance(rig.task_duration)
    rig.drain()
    rig.store.close()

    workspace.put(settings)
    site = Site(workspace)
    printed = workspace.json("report", "--since", "450d", "--by", "day")["items"]
    answered = site.get("report?since=450d&by=day")["items"]
    downloaded = csv.DictReader(site.request("/api/v1/report?since=450d&by=day&format=csv").text.splitlines())
    for rows in (printed, answered, downloaded):
        assert {row["day"]: float(row["coreHours"]) for row in rows if float(row["coreHours"])} == expected
