"""Estimates, deadlines and channels, as the commands, the pages, the API and the metrics show them."""

import os

import pytest

from tests.support.manifests import cluster, job, task
from tests.support.workspace import until, wait_for_file

pytestmark = pytest.mark.slow


def test_an_estimate_and_a_missed_deadline_are_shown_everywhere(site):
    workspace = site.workspace
    sweep = task(command=f"[ {{{{ index }}}} = 1 ] || {wait_for_file('go')}", sweep="1-2")
    workspace.put(job("j", sweep, deadline="1s"))
    until(lambda: site.request("/api/v1/jobs/j").status == 200)
    until(lambda: (status := workspace.status())["estimatedEnd"] and status["conditions"])
    until(lambda: "orchestrator_late_jobs 1.0" in site.request("/metrics").text)
    assert "ESTIMATEDEND" in workspace.cli("get", "jobs").stdout
    assert "Est. end:" in workspace.cli("describe", "job", "j").stdout
    for path in ("/", "/jobs/1"):
        page = site.request(path).text
        assert "Estimated end" in page and "had not Finished by its deadline" in page


@pytest.mark.skipif(os.geteuid() != 0, reason="only a controller that is root serves other users")
def test_only_administrators_see_why_a_channel_fails(site):
    rules = [{"when": ["Finished"], "channel": "pager"}]
    site.workspace.put(cluster(channels={"pager": {"command": ["/absent/private-program"]}}, notify=rules), job())
    until(lambda: "private-program" in site.request("/folder").text)
    token = site.token_of("nobody")
    hidden = {"name": "pager", "kind": "command", "waiting": None, "failingSince": None, "error": ""}
    assert site.get("status", token=token)["channels"] == [hidden]
    for path in ("/", "/folder", "/metrics", "/api/v1/events", "/api/v1/files"):
        response = site.request(path, token=token)
        assert (response.status, "private-program" in response.text) == (200, False)
    assert "channel_failing" not in site.request("/metrics", token=token).text
