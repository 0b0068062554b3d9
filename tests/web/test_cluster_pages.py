"""The pages about nodes, the folder and reports, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP, OUT_OF_SIGHT, accessibility_faults, press
from tests.support.manifests import cluster, job, job_text, node, task, template
from tests.support.workspace import until, wait_for_file

pytestmark = pytest.mark.slow

LONG_NAME = "a-workstation-in-the-far-corner-of-the-third-floor-number-12"
BROKEN = job_text("tasks:\n- name: t\n  command: |\n    echo {{ index }}\n    echo {{ indx }}")


def test_confirming_does_what_was_listed_or_asks_again(workspace, site, page):
    workspace.put(cluster(), job("nightly", schedule={"cron": "0 3 1 1 *"}), path="one/all.yaml")
    workspace.put(job("later", desiredState="Held"), path="two/later.yaml")
    site.post("Sync")
    shutil.rmtree(workspace.jobs / "one")
    site.post("Sync")
    page.goto(f"{site.base}/folder")
    expect(page.locator("#held tbody tr")).to_contain_text(["defaults", "is canceled and its schedule ends"])
    press(page, "Confirm removals")
    expect(page.locator("#question-text")).to_have_text(
        "This cancels 1 job: nightly. This ends 1 schedule: nightly."
        " This resets the Cluster's settings, filters and admins."
    )
    shutil.rmtree(workspace.jobs / "two")
    press(page, "Yes, confirm removals")
    expect(page.locator("#toasts")).to_contain_text("Refused: nothing was removed")
    expect(page.locator("#held .name")).to_have_text(["cluster", "nightly", "later"])
    assert [line.split()[1] for line in workspace.cli("prune").stdout.splitlines()[1:4]] == [
        entry["name"] for entry in workspace.json("status")["heldRemovals"]
    ]
    press(page, "Confirm removals")
    press(page, "Yes, confirm removals")
    expect(page.locator("#held, .alert-count, .file")).to_have_count(0)
    assert [workspace.status(name)["state"] for name in ("nightly", "later")] == ["Canceled"] * 2


def test_an_unreachable_node_goes_offline_on_a_double_click_and_comes_back(workspace, site, page):
    workspace.put(node("far", local=False))
    site.post("Sync")
    page.goto(f"{site.base}/nodes/far")
    expect(page.locator("h1")).to_have_text("far Unreachable")
    press(page, "Take offline")
    page.get_by_role("button", name="Bring online").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.reload()
    expect(page.locator("h1")).to_have_text("far Offline")
    press(page, "Bring online")
    expect(page.locator("h1")).to_have_text("far Unreachable")
    page.get_by_role("button", name="Take offline").dblclick()
    expect(page.locator("h1")).to_have_text("far Offline")
    assert [event["reason"] for event in site.get("events")["items"]].count("SetByHand") == 3


def test_a_thousand_nodes_fit_one_page_in_each_grouping_with_their_names_whole(workspace, site, page):
    racks = [node(f"node{number}", local=False, groups=[f"rack{number % 2}"]) for number in range(998)]
    desk = node(LONG_NAME, local=False, groups=["rack0", "rack1"])
    workspace.put(*racks, desk, template(nodes=LONG_NAME), node("here", cores=2))
    workspace.put(job("j", task(command=wait_for_file("go"))))
    workspace.has_running()
    page.goto(f"{site.base}/nodes")
    headings = page.locator("section h2")
    expect(headings).to_contain_text(["Unreachable 999 nodes", "Online 1 node, 1 of 2 cores in use"])
    expect(page.locator(".heat a")).to_have_count(1000)
    assert page.locator(".heat b").all_inner_texts()[2:4] == ["node1", "node2"]
    assert page.locator("#versions").bounding_box()["y"] < 4000  # it follows the last of the nodes
    page.get_by_role("link", name="By group").click()
    expect(headings).to_contain_text(["rack0 500 nodes", "rack1 500 nodes", "No group 1 node"])
    page.get_by_role("link", name="By template").click()
    expect(headings).to_contain_text(["desks 1 node", "No template 999 nodes"])
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate(OUT_OF_SIGHT, ".heat a, .heat b") == []
    expect(page.locator(".heat .shade-2")).to_have_text("here 1/2")


def test_the_pages_pass_axe_core_keep_their_figures_on_a_phone_and_name_their_zones(workspace, site, page):
    windows = {"timezone": "Asia/Tokyo", "windows": [{"from": "09:00", "to": "11:00"}]}
    desks = template(nodes=LONG_NAME, availability=windows)
    workspace.put(cluster(timezone="America/Lima"), desks, node(LONG_NAME), node("here", groups=["gpu"]))
    busy = job(LONG_NAME, task(command=wait_for_file("go")), project=MARKUP, requestedNodes="here")
    workspace.put(busy, path="sub/j.yaml")
    workspace.put(BROKEN, path="broken.yaml")
    workspace.has_running(name=LONG_NAME)
    shutil.rmtree(workspace.jobs / "sub")
    site.post("Sync")
    until(lambda: workspace.node_reasons()[LONG_NAME] in ("Ready", "WindowClosed", "WindowClosing"))
    texts = {}
    for path in ("nodes", "nodes?by=group", "nodes/here", f"nodes/{LONG_NAME}", "reports", "folder"):
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(f"{site.base}/{path}")
        assert page.evaluate("document.body.scrollWidth") == 360, path
        assert page.evaluate(OUT_OF_SIGHT, ".heat a, .week > .faint, td:not(:has(.share)), dd, pre") == [], path
        assert accessibility_faults(page) == {}, path
        texts[path] = page.locator("main").inner_text()
    expect(page.locator(".diagnostic.error")).to_contain_text("Error on line 9")
    expect(page.locator(".diagnostic mark")).to_have_text("{{ indx }}")
    assert "in America/Lima time" in texts["reports"] and MARKUP in texts["reports"]
    for path in ("nodes", f"nodes/{LONG_NAME}"):
        assert "in Asia/Tokyo time" in texts[path]
        assert set(re.findall(r"[A-Z][a-z]{2} \d\d:\d\d ?(\w*)", texts[path])) == {"JST"}


def test_the_pages_show_a_nodes_limits_and_what_a_task_used(workspace, site, page):
    workspace.put(cluster(enforce=["memory", "cores"]), node("a", cores=5000), job("j", task(memory="1Gi")))
    workspace.reaches("Finished")
    page.goto(f"{site.base}/nodes/a")
    expect(page.locator("#memory-limit")).to_contain_text("enforced by watching")
    expect(page.locator("#cpu-limit")).to_contain_text("not enforced: it offers 5,000 cores")
    page.goto(f"{site.base}/jobs/j")
    expect(page.locator("#usage-t")).to_contain_text(re.compile(r"t asked for 1Gi but used only .*; try memory: "))
    assert accessibility_faults(page) == {}
