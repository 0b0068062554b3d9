"""Pools, and taking a node offline for a set time, in the API and the dashboard."""

import re

import pytest

from tests.support.manifests import cluster, node, template


def put_desk(workspace, site):
    always_open = template(nodes="desk", availability={"windows": [{"days": "Mon-Sun"}]})
    workspace.put(cluster(scheduling={"pools": {"lab": 1}}), always_open, node("desk", local=False))
    site.post("Sync")


def test_the_api_takes_a_node_offline_for_a_time_and_lists_pools(workspace, site):
    put_desk(workspace, site)
    command = {"names": ["desk"], "state": "Offline", "for": "2h"}
    assert site.post("SetNodeState", site.token_of("nobody"), **command).status == 403
    assert site.post("SetNodeState", **command).status == 200
    (desk,) = [item["status"] for item in site.get("nodes")["items"] if item["metadata"]["name"] == "desk"]
    assert (desk["state"], desk["reason"], bool(desk["offlineUntil"])) == ("Offline", "ByHand", True)
    assert [pool["name"] for pool in site.get("pools")["items"]] == ["default", "lab"]
    assert [line.split()[0] for line in workspace.cli("get", "pools").stdout.splitlines()] == ["NAME", "default", "lab"]


@pytest.mark.slow
def test_a_desk_is_kept_and_given_back_from_its_page(workspace, site, page):
    from playwright.sync_api import expect  # the test of the API must run without it

    from tests.support.browser import accessibility_faults, press

    put_desk(workspace, site)
    page.goto(f"{site.base}/nodes")
    expect(page.locator("#pools tbody tr")).to_contain_text(["default", "lab"])
    assert accessibility_faults(page) == {}
    page.goto(f"{site.base}/nodes/desk")
    press(page, "Keep offline for…")
    page.locator("#question-field input").fill("2h")
    press(page, "Apply")
    expect(page.locator("#why")).to_have_text(re.compile(r"^ByHand taken offline by \S+ until \S"))
    press(page, "Follow its policy again")
    expect(page.locator("h1")).to_have_text("desk Unreachable")
