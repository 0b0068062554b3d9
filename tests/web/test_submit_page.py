"""Submitting, copying and rerunning in Chromium, and the sign-in page."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP, accessibility_faults, press
from tests.support.manifests import job, job_text, task

pytestmark = pytest.mark.slow


def fill(page, **fields):
    for label, value in fields.items():
        page.get_by_label(label, exact=True).fill(str(value))


def test_a_refused_form_is_mended_and_submitted_once(workspace, site, page):
    page.get_by_role("link", name="Submit", exact=True).click()
    fill(page, Command="echo * > out*", Sweep="1-x", Folder=workspace.jobs)
    press(page, "Submit")
    expect(page.get_by_label("Sweep")).to_have_attribute("aria-invalid", "true")
    page.get_by_role("link", name="sweep").click()
    workspace.put(job("broken", prority=1))
    expect(page.locator(".alert-count")).to_be_visible()  # so the page has been refreshed
    expect(page.get_by_label("Sweep")).to_be_focused()
    expect(page.locator("#verdict h2")).to_have_text("1 error")
    fill(page, Sweep="1-2")
    page.keyboard.press("Enter")
    expect(page.locator("#preview pre")).to_have_text(["echo 1 > out1", "echo 2 > out2"])
    expect(page.locator("[aria-invalid]")).to_have_count(0)

    page.get_by_role("button", name="Submit").dblclick()
    expect(page.locator("h1")).to_have_text("job-1 Finished")
    page.go_back()
    expect(page.get_by_label("Command", exact=True)).to_have_value("echo * > out*")
    press(page, "Submit")
    expect(page.locator("#report")).to_contain_text("already been submitted, as job 1")
    assert (site.get("jobs")["total"], workspace.lines("out2")) == (1, ["2"])

    page.context.clear_cookies()
    press(page, "Submit")
    expect(page.locator("#report")).to_contain_text("signed out")
    workspace.stop()
    press(page, "Submit")
    expect(page.locator("#report")).to_contain_text("did not answer")
    expect(page.get_by_label("Command", exact=True)).to_have_value("echo * > out*")


def test_the_editor_goes_to_a_mistake_and_downloads_what_was_typed(workspace, site, page):
    page.goto(f"{site.base}/submit")
    fill(page, Command="echo hi", Name="mine")
    press(page, "Continue in YAML")
    manifest = page.get_by_label("Manifest")
    expect(manifest).to_have_value(re.compile("name: mine.*command: echo hi", re.DOTALL))
    text = job_text("tasks:\n  - {name: t, command: echo 😀, swep: 1-2}")
    manifest.fill(text)
    press(page, "Check and preview")
    page.get_by_role("link", name="line 6, column 34").click()
    assert manifest.evaluate("area => area.value.slice(area.selectionStart, area.selectionEnd)") == "swep"
    expect(page.locator("#line-numbers .error")).to_have_text("6")
    page.keyboard.type("sweep")

    page.get_by_label("Short form").check()
    press(page, "Continue in YAML")
    press(page, "Go back")
    page.get_by_label("YAML editor").check()
    with page.expect_download() as download:
        press(page, "Download")
    assert download.value.suggested_filename == "j.yaml"
    assert download.value.path().read_text() == text.replace("swep", "sweep")


def test_a_job_is_rerun_after_a_question_and_copied_with_a_change(workspace, site, page):
    workspace.put(job("j", task(command="echo first >> out")))
    page.get_by_role("link", name="j", exact=True).click()
    press(page, "Rerun")
    press(page, "Go back")
    assert site.get("jobs")["total"] == 1
    press(page, "Rerun")
    press(page, "Yes, rerun")
    expect(page).to_have_url(f"{site.base}/jobs/2")
    workspace.reaches("Finished")
    page.goto(f"{site.base}/jobs/1")
    expect(page.locator("#heading .buttons > *")).to_have_text(["Copy"])
    page.get_by_role("link", name="Copy").click()
    fill(page, Manifest=page.get_by_label("Manifest").input_value().replace("first", "second"))
    press(page, "Submit")
    expect(page.locator("h1")).to_have_text("j-copy Finished")
    assert workspace.lines("out") == ["first", "first", "second"]


def test_the_pages_are_accessible_fit_a_phone_and_keep_markup_as_text(workspace, site, page):
    def check():
        assert page.evaluate("[document.querySelectorAll('#x').length, document.body.scrollWidth]") == [0, 360]
        assert accessibility_faults(page) == {}

    command = f"</textarea>{MARKUP}{'x' * 200}"
    workspace.put(job("j", task(command=["echo", command]), desiredState="Held"))
    workspace.reaches("Queued")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{site.base}/submit")
    fill(page, Command=command, Folder=f"/{MARKUP}")
    press(page, "Check and preview")
    expect(page.locator("#preview pre")).to_have_text(command)
    check()
    page.goto(f"{site.base}/submit?copy=j")
    fill(page, Manifest=page.get_by_label("Manifest").input_value() + f"  {MARKUP}: 1\n")
    press(page, "Submit")
    expect(page.locator(".diagnostic mark")).to_have_text(MARKUP)
    check()
    page.context.clear_cookies()
    page.goto(f"{site.base}/?token={site.token_of('ada', -1)}")
    expect(page.locator("#why")).to_have_text("Your token has expired.")
    expect(page.locator(".card")).to_have_css("border-radius", "10px")
    check()
