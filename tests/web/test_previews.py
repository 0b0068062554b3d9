"""Previews of the outputs that an attempt declared."""

import os
import pwd
import tempfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from orchestrator.views.previews import LARGEST_IMAGE
from tests.support.browser import accessibility_faults
from tests.support.images import png
from tests.support.manifests import job, task
from tests.support.workspace import until, wait_for_file

PREVIEWS = "jobs/j/previews/t/1"


def states(site, path=PREVIEWS, **options):
    return [preview["state"] for preview in site.get(path, **options)["items"]]


def test_only_declared_outputs_that_are_images_by_their_bytes_are_sent(workspace, site):
    files = {"image.dat": png(), "page.png": b"<svg/>", "vast.png": png(20_000, 20_000, rows=1), "empty.png": b""}
    files |= {"large.png": png().ljust(LARGEST_IMAGE + 1), "gone.png": png()}
    for name, data in files.items():
        (workspace.jobs / name).write_bytes(data)
    from_home = os.path.relpath(workspace.jobs / "image.dat", Path.home())
    outputs = [*files, "folder", "pipe", f"~/{from_home}"]
    workspace.put(job("j", task(command="mkdir folder; mkfifo pipe", outputs=outputs)))
    workspace.reaches("Finished")
    (workspace.jobs / "gone.png").unlink()
    other = "NotAnImage"
    assert states(site) == ["Image", other, "TooLarge", other, "TooLarge", "Missing", other, other, "Image"]
    first = site.get(PREVIEWS)["items"][0]
    assert (first["output"], first["path"], first["mediaType"]) == (1, "image.dat", "image/png")
    refusals = {"2": 409, "3": 409, "5": 409, "6": 404, "10": 404, "0": 400, "image.dat": 400, "1?attempt=2": 404}
    assert {rest: site.request(f"/api/v1/{PREVIEWS}/{rest}").status for rest in refusals} == refusals
    for path in (PREVIEWS, f"{PREVIEWS}/1"):
        assert site.request(f"/api/v1/{path}", token=site.token_of("nobody")).status == 403


def test_an_image_is_not_passed_off_as_another_attempts_or_runs(workspace, site):
    (workspace.jobs / "source").write_bytes(png())
    command = f"[ {{{{ attempt }}}} = 3 ] && exit 1; {wait_for_file('go')}; sleep 0.05; cp source out.png; exit 1"
    workspace.put(job("j", task(command=command, outputs=["out.png"], retries=2)))
    workspace.has_running()
    assert site.request(f"/api/v1/{PREVIEWS}").status == 409
    (workspace.jobs / "go").touch()
    workspace.reaches("Failed")
    assert [states(site, f"{PREVIEWS}?attempt={number}") for number in (1, 2, 3)] == [["Newer"], ["Image"], ["Older"]]

    for run in ("2", "3"):
        workspace.put(job("j", task(command="sleep 0.05; cp source out.png", outputs=["out.png"]), run=run))
        until(lambda run=run: workspace.status(run).get("state") == "Finished")
    assert [states(site, f"jobs/{job_id}/previews/t/1") for job_id in (2, 3)] == [["Newer"], ["Image"]]


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another account needs root")
def test_an_output_is_read_with_its_owners_rights_even_for_an_administrator(workspace, site):
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, pwd.getpwnam("nobody").pw_uid, -1)
        for name, mode in (("open", 0o644), ("private", 0o600)):
            Path(folder, name).write_bytes(png())
            Path(folder, name).chmod(mode)
        workspace.put(job("j", task(workDir=folder, outputs=["open", "private"]), owner="nobody"))
        workspace.reaches("Finished")
        assert states(site) == states(site, token=site.token_of("nobody")) == ["Image", "Unreadable"]
        assert site.request(f"/api/v1/{PREVIEWS}/2").status == 409


@pytest.mark.slow
def test_images_appear_on_the_page_when_the_attempt_ends(workspace, site, page):
    page.set_viewport_size({"width": 360, "height": 740})
    files = {"<b id=x>.png": png(900, 600), "photo": page.screenshot(type="jpeg"), "broken": png()[:30], "gone": png()}
    for name, data in files.items():
        (workspace.jobs / name).write_bytes(data)
    workspace.put(job("j", task(command=f"{wait_for_file('go')}; rm gone", outputs=list(files))))
    workspace.has_running()
    page.goto(f"{site.base}/jobs/j/tasks/t/1")
    for name in files:
        (workspace.jobs / name).touch()
    (workspace.jobs / "go").touch()
    notes = ["900 by 600 pixels", "360 by 740 pixels", "damaged", "no such file"]
    page.locator("figure").last.scroll_into_view_if_needed()
    expect(page.locator("figcaption")).to_contain_text(notes)
    until(lambda: page.locator("figure img").evaluate_all("all => all.map(one => one.naturalWidth)") == [900, 360])
    assert page.evaluate("[document.querySelectorAll('#x').length, document.body.scrollWidth]") == [0, 360]
    assert accessibility_faults(page) == {}
