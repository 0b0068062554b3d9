"""The dashboard in Chromium, against a real controller."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP, press
from tests.support.manifests import job, node, task, template
from tests.support.workspace import until, wait_for_file

pytestmark = pytest.mark.slow


def test_find_a_failed_sub_task_read_its_log_requeue_it_and_watch_it_finish(workspace, page):
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    assert "token" not in page.url
    mended = f"echo begun; {wait_for_file('go')}; echo done"
    command = f"[ * != 7 ] && exit; [ -e mended ] || {{ echo no texture >&2; exit 3; }}; {mended}"
    workspace.put(job("film", task("frames", command, sweep="1-9"), task("encode", dependsOn="frames")))
    page.get_by_role("link", name="film").click()
    expect(page.locator("#failures")).to_contain_text("exited with code 3")
    expect(page.locator("#task-encode")).to_contain_text("after frames")
    page.locator(".map a.Failed").click()
    expect(page.get_by_label("Standard error")).to_have_text("no texture")
    (workspace.jobs / "mended").touch()
    press(page, "Requeue")
    expect(page.get_by_label("Standard output")).to_have_text("begun")
    (workspace.jobs / "go").touch()
    expect(page.get_by_label("Standard output")).to_have_text("begun done")
    expect(page.locator("h1")).to_have_text("frames/7 Finished")
    workspace.reaches("Finished", "film")


def test_a_broken_manifests_error_appears_and_clears_and_a_held_removal_is_confirmed(workspace, page):
    page.get_by_role("link", name="Folder").click()
    workspace.put(job(prority=1), path="sub/j.yaml")
    expect(page.locator(".diagnostic")).to_contain_text('did you mean "priority"?')
    expect(page.locator(".diagnostic mark")).to_have_text('"prority"')
    workspace.put(job(desiredState="Held"), path="sub/j.yaml")
    expect(page.locator(".file")).to_contain_text("Applied")
    expect(page.locator(".diagnostic, .alert-count")).to_have_count(0)
    shutil.rmtree(workspace.jobs / "sub")
    workspace.cli("sync")
    press(page, "Confirm removals")
    press(page, "Yes, confirm removals")
    workspace.reaches("Canceled")


def test_acting_on_several_jobs_by_keyboard_while_the_list_changes(workspace, page):
    workspace.put(*(job(name, desiredState="Held") for name in "abc"))
    page.get_by_label("Select a", exact=True).check()
    page.get_by_label("Select c").press("Space")
    workspace.put(job("new"))
    expect(page.locator("#job-4")).to_contain_text("Finished")
    expect(page.get_by_label("Select c")).to_be_focused()
    expect(page.locator("[data-select]:checked")).to_have_count(2)
    press(page, "Priority…")
    page.keyboard.type("Highest\n")
    until(lambda: [workspace.status(name)["priority"] for name in "abc"] == [4000, 2000, 4000])
    expect(page.get_by_role("dialog")).to_contain_text("Priority: 2 done")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Select a", exact=True)).to_be_focused()
    page.get_by_label("Select a", exact=True).check()
    page.get_by_label("Select c").check()
    press(page, "Cancel")
    page.keyboard.press("Escape")
    assert workspace.status("a")["state"] == "Queued"
    press(page, "Force cancel")
    expect(page.get_by_role("dialog")).to_contain_text("Force cancel: a, c")
    press(page, "Yes, force cancel")
    until(lambda: [workspace.status(name)["reason"] for name in "abc"] == ["ForceCanceled", "Held", "ForceCanceled"])
    press(page, "Close")

    page.get_by_role("link", name=re.compile("^Canceled")).click()
    page.get_by_role("link", name="Name").click()
    page.get_by_text("Columns").click()
    page.get_by_label("Template").check()
    press(page, "Apply")
    expect(page.locator("td.template-column")).to_have_count(2)
    expect(page.locator("td .name")).to_have_text(["a", "c"])
    page.goto(page.url.split("/?")[0] + "/jobs/b")
    expect(page.locator("#explanation")).to_contain_text("orchestrator resume b")
    press(page, "Exclude…")
    page.keyboard.type(f"{next(iter(workspace.node_reasons()))}\n")
    press(page, "Allow")
    expect(page.locator("#excluded")).to_contain_text("None")
    workspace.stop()
    expect(page.locator("#offline")).to_contain_text("does not answer")


def test_markup_stays_text_on_every_page_and_none_overflows_a_phone(workspace, site, page):
    command = 'echo "$M"; echo "$M" >&2; orchestrator modify j -m "$M" 2> /dev/null; exit 1'
    sweep = task(command=command, sweep={"values": [MARKUP, {MARKUP: MARKUP}]})
    lost = task("lost", workDir=MARKUP), task("after", dependsOn="t")
    workspace.put(
        job("j", sweep, *lost, env={"M": MARKUP}, project=MARKUP, labels={MARKUP: MARKUP}), path="<b id=x>.yaml"
    )
    workspace.put(job("bad", **{MARKUP: 1}), path="<i id=x>.yaml")
    workspace.put(job("waits", licenses={MARKUP: 1}), job("gone", desiredState="Held"))
    workspace.put(node("desk"), template(nodes="desk", availability={"timezone": "UTC"}))
    workspace.reaches("Failed")
    site.post("Cancel", target={"job": "gone"}, message=MARKUP)
    page.set_viewport_size({"width": 360, "height": 700})
    with_markup = [
        "/?column=labels,project,detail",
        "/jobs/j",
        "/jobs/j/manifest",
        "/jobs/j/tasks/t",
        "/jobs/j/tasks/t/1",
    ]
    with_markup += [
        "/jobs/j/tasks/t/2",
        "/jobs/j/tasks/lost/1",
        "/jobs/waits",
        "/jobs/gone/events",
        "/folder",
        "/reports",
    ]
    with_markup += ["/jobs/<img id=x src=x onerror=alert(1)>"]
    for path in [*with_markup, f"/?search={MARKUP}", "/nodes", "/nodes/desk"]:
        page.goto(site.base + path)
        for log in page.locator("[data-log]").all() if "/t/" in path else ():
            expect(log).to_have_text(MARKUP)
        assert ("<img id=x" in page.locator("main").inner_text()) == (path in with_markup), path
        assert page.evaluate("[document.querySelectorAll('#x').length, document.body.scrollWidth]") == [0, 360], path
    expect(page.locator("#week rect")).to_have_count(7)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    press(page, "Switch between light and dark")
    page.reload()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_check_a_jobs_files_and_run_again_what_is_outdated(workspace, page):
    workspace.put(job("j", task("frames", "touch f*", sweep="1-3", outputs=["f*"])))
    workspace.reaches("Finished")
    (workspace.jobs / "f2").unlink()
    page.get_by_role("link", name="j", exact=True).click()
    press(page, "Check files")
    expect(page.locator("#outdated")).to_contain_text("its output f2 is gone")
    press(page, "Run again")
    expect(page.locator("#outdated")).to_have_count(0)
    until((workspace.jobs / "f2").exists)
