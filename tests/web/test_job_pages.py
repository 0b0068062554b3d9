"""Acting on jobs and finding things in them, in Chromium."""

import itertools
import re
import signal
import time

import pytest
from playwright.sync_api import expect

from tests.support.browser import OUT_OF_SIGHT, accessibility_faults, press
from tests.support.manifests import cluster, job, task
from tests.support.workspace import until, wait_for_file

pytestmark = pytest.mark.slow


def tick(page, *names):
    for name in names:
        page.get_by_label(f"Select {name}", exact=True).check()


def test_an_action_reaches_only_the_jobs_that_are_ticked_for_it_and_reports_on_each(workspace, page):
    workspace.put(*(job(name, desiredState="Held") for name in "abcd"), job("done"))
    workspace.reaches("Finished", "done")
    tick(page, "a", "done")
    press(page, "Cancel")
    press(page, "Yes, cancel")
    expect(page.locator("#results h2")).to_have_text("Cancel: 1 done, 1 refused")
    expect(page.locator("#results li")).to_have_text(
        [re.compile("Refused.*done has already ended"), re.compile("Done.*a: canceled")]
    )
    press(page, "Close")
    expect(page.locator("[data-select]:checked")).to_have_count(0)

    tick(page, "a", "b")
    press(page, "Resume")
    expect(page.locator("#results h2")).to_have_text("Resume: 1 done, 1 skipped")
    press(page, "Close")
    workspace.reaches("Finished", "b")
    assert workspace.status("a")["state"] == "Canceled"
    expect(page.locator("#job-1 .progress")).to_have_text("never ran")

    tick(page, "c")
    press(page, "Priority…")
    page.keyboard.type("+100\n")
    expect(page.locator("#toasts")).to_contain_text("Refused: a priority cannot be changed by +100")
    press(page, "Requeue")
    expect(page.get_by_role("dialog")).to_contain_text("This also releases the hold on c.")
    press(page, "Yes, requeue")
    expect(page.locator("#toasts")).to_contain_text("its hold is released")
    page.get_by_role("link", name=re.compile("^Held")).click()
    expect(page.locator("td .name")).to_have_text(["d"])


def test_a_double_click_acts_once(workspace, site, page):
    workspace.put(job("j", task(command=wait_for_file("go"))))
    workspace.has_running()
    page.goto(f"{site.base}/jobs/j")
    page.get_by_role("button", name="Hold").hover()
    page.mouse.down()
    page.mouse.up()
    page.get_by_role("button", name="Resume").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    press(page, "Priority…")
    page.keyboard.type("Highest\n")
    until(lambda: workspace.status()["priority"] == 4000)
    assert workspace.status()["reason"] == "Held"
    (workspace.jobs / "go").touch()


def test_a_sub_task_that_ignores_its_signal_shows_the_time_left_and_can_be_forced(workspace, site, page):
    workspace.put(cluster(taskCancelGracePeriod="10m"), job("j", task(command="trap '' TERM INT; touch up; sleep 600")))
    until((workspace.jobs / "up").exists)
    workspace.has_running()
    page.goto(f"{site.base}/jobs/j/tasks/t/1")
    press(page, "Cancel")
    press(page, "Yes, cancel")
    expect(page.locator("#why")).to_contain_text(re.compile(r"stopping; it is killed in (10m|9m)"))
    expect(page.locator("#heading button")).to_have_text(["Force cancel"])
    page.goto(f"{site.base}/jobs/j")
    expect(page.locator("#stopping")).to_contain_text("1 sub-task stopping")
    press(page, "Force cancel")
    press(page, "Yes, force cancel")
    expect(page.locator("h1")).to_have_text("j Canceled")


def test_a_page_says_that_it_is_stale_while_the_controller_is_suspended(workspace, page):
    workspace.controller.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#offline")).to_contain_text("may be out of date")
    finally:
        workspace.controller.send_signal(signal.SIGCONT)
    expect(page.locator("#offline")).to_be_hidden()


def test_failures_are_grouped_by_their_last_line_and_one_group_is_requeued(workspace, site, page):
    complaint = r"case * in 2|4|5) printf 'x\n\033[31mno texture for frame *\033[0m\n\n';; 3) echo out of memory;; esac"
    command = f"[ -e mended ] || [ * = 1 ] || {{ {complaint} >&2; exit 1; }}"
    workspace.put(job("j", task(command=command, sweep="1-5"), task("after", dependsOn="t")))
    workspace.reaches("Failed")
    page.goto(f"{site.base}/jobs/j")
    expect(page.locator("#failures td.figure")).to_have_text(["3", "1", "1"])
    expect(page.locator("#failures td code")).to_have_text(["no texture for frame 2", "out of memory"])
    page.get_by_role("link", name="t 2,4-5").click()
    expect(page.locator("td .name")).to_have_text(["t/2", "t/4", "t/5"])
    page.go_back()
    (workspace.jobs / "mended").touch()
    page.locator("#failures").get_by_role("button", name="Requeue").first.click()
    until(lambda: workspace.status()["counts"]["finished"] == 4)
    expect(page.locator("#failures td code")).to_have_text(["out of memory"])


def test_failures_that_name_their_items_are_one_group_and_a_removed_item_says_so(workspace, site, page):
    def samples(*values):
        return job("j", task(command="echo sample {{ item }} is corrupt >&2; exit 1", sweep={"values": list(values)}))

    workspace.put(samples("liver", " pad ", "kidney"))
    workspace.reaches("Failed")
    page.goto(f"{site.base}/jobs/j")
    expect(page.locator("#failures td.figure")).to_have_text(["3"])
    page.goto(f"{site.base}/jobs/j/item?key=%20pad%20")
    expect(page.locator("td .name")).to_have_text(["t/2"])
    page.goto(f"{site.base}/jobs/j/tasks/t/3")
    expect(page.locator("#heading button")).to_have_text(["Requeue"])
    workspace.put(samples("liver", " pad "))
    expect(page.locator("#removed")).to_be_visible()
    expect(page.locator("#heading button")).to_have_count(0)


def test_the_graph_has_just_the_edges_of_the_manifest_and_none_passes_through_a_task(workspace, site, page):
    names = [f"a-task-whose-name-is-rather-long-{number}" for number in range(40)]
    parents = {name: {names[at // 2], names[at // 3]} - {name} for at, name in enumerate(names)}
    workspace.put(job("j", *(task(name, dependsOn=sorted(parents[name])) for name in names), desiredState="Held"))
    workspace.reaches("Queued")
    page.goto(f"{site.base}/jobs/j")
    expect(page.locator("#graph text")).to_have_text(names)
    measure = """() => {
        const boxes = [...document.querySelectorAll("#graph a")].map((box) => [box.querySelector("text").textContent, box.getBoundingClientRect()]);
        const origin = document.querySelector("#graph svg").getBoundingClientRect();
        return [...document.querySelectorAll("#graph .line")].map((line) => {
            const met = new Set();
            for (let step = 0; step <= 200; step++) {
                const { x, y } = line.getPointAtLength((line.getTotalLength() * step) / 200);
                const [across, down] = [origin.x + x, origin.y + y];
                for (const [name, box] of boxes) {
                    if (across > box.left - 1 && across < box.right + 1 && down > box.top - 1 && down < box.bottom + 1) met.add(name);
                }
            }
            return [...met];
        });
    }"""  # noqa: E501
    assert sorted(page.evaluate(measure)) == sorted([parent, name] for name in names for parent in parents[name])


def test_a_large_graph_starts_at_its_first_task_and_is_fitted_and_zoomed(workspace, site, page):
    in_sight = """() => {
        const frame = document.getElementById("graph").getBoundingClientRect();
        const isInside = (box) => box.left >= frame.left && box.right <= frame.right && box.top >= frame.top && box.bottom <= frame.bottom;
        return [...document.querySelectorAll("#graph a")].filter((box) => isInside(box.getBoundingClientRect())).map((box) => box.lastChild.textContent);
    }"""  # noqa: E501
    leaves = [task(f"leaf{number}", dependsOn="root") for number in range(40)]
    workspace.put(job("j", task("root"), *leaves, desiredState="Held"))
    workspace.put(job("small", task("a"), task("b", dependsOn="a")))
    workspace.reaches("Finished", "small")
    page.goto(f"{site.base}/jobs/small")
    expect(page.locator("#graph a")).to_have_count(2)
    expect(page.locator("#graph-tools")).to_be_hidden()
    page.goto(f"{site.base}/jobs/j")
    expect(page.locator("#graph a")).to_have_count(41)
    at_first = page.evaluate(in_sight)
    assert "root" in at_first and len(at_first) < 20
    press(page, "Fit")
    press(page, "Priority…")
    page.keyboard.type("Highest\n")
    expect(page.locator("#facts")).to_contain_text("Highest")  # so the page has been refreshed
    assert len(page.evaluate(in_sight)) == 41
    press(page, "Zoom in")
    assert len(at_first) < len(page.evaluate(in_sight)) < 41
    press(page, "Zoom out")
    assert len(page.evaluate(in_sight)) == 41
    press(page, "Full size")
    assert page.evaluate(in_sight) == at_first
    assert accessibility_faults(page) == {}


def test_the_failures_keep_their_figures_and_buttons_on_a_phone(workspace, site, page):
    command = f"echo {{{{ item }}}} {'x' * 80} >&2; exit 1"
    workspace.put(job("j", task(command=command, sweep={"values": ["y" * 90, "b"]}), task("after", dependsOn="t")))
    workspace.reaches("Failed")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{site.base}/jobs/j")
    expect(page.locator("#failures td.figure")).to_have_text(["2", "1"])
    assert page.evaluate(OUT_OF_SIGHT, "#failures :is(td, button)") == []
    assert page.evaluate("document.body.scrollWidth") == 360


def test_an_item_is_found_by_its_whole_key_and_shown_in_all_its_tasks(workspace, site, page):
    key = "a sample with a name of well over sixty characters, which " + "differs only at its very end"
    sweep = {"values": [{"id": "other", "n": 1}, {"id": key, "n": 2}], "key": "id"}
    each = [{"task": "trim", "each": True}]
    workspace.put(job("j", task("trim", sweep=sweep), task("align", sweep=sweep, dependsOn=each)))
    workspace.reaches("Finished")
    page.goto(f"{site.base}/jobs/j/tasks/trim")
    expect(page.locator("td .item-key")).to_have_text(["other", key])
    page.get_by_label("Index or key").fill(key.upper())
    page.keyboard.press("Enter")
    expect(page.locator("td .name")).to_have_text(["trim/2", "align/2"])
    page.get_by_role("link", name="align/2").click()
    expect(page.locator("h1")).to_contain_text(key)
    page.goto(f"{site.base}/jobs/j/timeline")
    expect(page.locator(".node-timeline rect.Finished")).to_have_count(4)
    assert time.strftime("%Z") in page.locator("#timeline time").inner_text()


def test_going_back_restores_the_search_box_with_its_list(workspace, page):
    workspace.put(job("alpha"), job("beta"))
    box = page.get_by_label("Search jobs")
    for name in ("alpha", "beta"):
        box.fill(name)
        box.press("Enter")
        expect(page.locator("td .name")).to_have_text([name])
    page.go_back()
    expect(page.locator("td .name")).to_have_text(["alpha"])
    expect(box).to_have_value("alpha")


def test_the_actions_are_a_few_keys_away_from_any_ticked_job(workspace, page):
    workspace.put(*(job(f"job-{number}", desiredState="Held") for number in range(20)), path="all.yaml")
    page.get_by_label("Select job-9", exact=True).press("Space")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Hold")).to_be_focused()
    page.goto(page.url + "jobs/job-9")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    for presses in itertools.count(1):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('[data-command]')") or presses > 3:
            break
    expect(page.get_by_role("button", name="Resume")).to_be_focused()


def test_the_pages_of_jobs_pass_axe_core(workspace, site, page):
    sweep = task(command="echo no >&2; [ {{ item }} = a ]", sweep={"values": ["a", "b"]})
    workspace.put(job("j", sweep, task("after", dependsOn="t"), labels={"show": "x"}))
    workspace.reaches("Failed")
    workspace.put(job("j", sweep, task("after", "edited", dependsOn="t"), labels={"show": "x"}))
    workspace.put(job("waits", dependsOn="j"))
    workspace.put(job("bad", prority=1))
    until(
        lambda: workspace.status()["latestRevision"] == 2 and workspace.status("waits").get("reason") == "ParentFailed"
    )
    of_job = ["", "/timeline", "/events", "/manifest", "/revisions", "/revisions/2", "/item?key=b", "/tasks/t"]
    for path in ["/", "/jobs/waits", "/jobs/none", *(f"/jobs/j{rest}" for rest in of_job)]:
        page.goto(site.base + path)
        if path == "/":
            tick(page, "j")
        assert accessibility_faults(page) == {}, path
