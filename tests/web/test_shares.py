"""Fair share and user limits, in the API and the dashboard."""

import pytest

from tests.support.manifests import cluster, job, task


def fill_the_limit(workspace, site):
    scheduling = {"order": "FairShare", "limits": {"default": {"runningJobs": 1}}}
    jobs = (job(name, task(command="sleep 600"), project="<i>lab") for name in "ab")
    workspace.put(cluster(scheduling=scheduling), *jobs)
    site.post("Sync")
    workspace.has_running(name="a")


def test_the_api_and_the_command_list_the_shares(workspace, site):
    fill_the_limit(workspace, site)
    (share,) = site.get("shares")["items"]
    assert (share["project"], share["cores"], share["runningJobs"], share["queuedJobs"]) == ("<i>lab", 1, 1, 1)
    assert share["limits"] == {"cores": None, "gpus": None, "runningJobs": 1, "queuedJobs": None}
    assert workspace.cli("get", "shares").stdout.splitlines()[1].endswith("1 running job")
    assert "Place in the queue: 1 (by fair share: " in workspace.cli("explain", "b").stdout


@pytest.mark.slow
def test_the_dashboard_shows_the_shares_and_why_a_job_has_its_place(workspace, site, page):
    from playwright.sync_api import expect  # the test of the API must run without it

    from tests.support.browser import accessibility_faults

    fill_the_limit(workspace, site)
    page.goto(f"{site.base}/nodes")
    expect(page.locator("#shares tbody td")).to_contain_text(["<i>lab", "entitled to 100%", "1 core", "1 running job"])
    assert accessibility_faults(page) == {}
    page.goto(f"{site.base}/jobs/b")
    expect(page.locator("#explanation")).to_contain_text("by fair share")
