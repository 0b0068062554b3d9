"""What an ordinary user sees and may do in the dashboard of a controller that is root."""

import os
import tempfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import press
from tests.support.manifests import cluster, job, job_template, task, text_of
from tests.support.submitting import copy_form, send
from tests.support.workspace import Workspace

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acting as other accounts needs root")

USER, OTHER = "daemon", "nobody"  # every Linux system has these
SECRET = "s3cr3t"
PRIVATE_PAGES = ["/timeline", "/item?key=1", "/manifest", "/manifest?revision=1", "/revisions", "/revisions/1"]
PRIVATE_PAGES += ["/tasks/t", "/tasks/t/1"]


@pytest.fixture
def workspace():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        opened = Workspace(Path(folder))
        opened.jobs.chmod(0o1777)
        yield opened
        opened.close()


@pytest.fixture
def token(site):
    """Gives the user's token, once another user has the failed job `theirs`."""
    failing = task(command=f"echo {SECRET} >&2; exit 1", sweep={"values": [SECRET]})
    send(site, "submit", site.token_of(OTHER), text=text_of(job("theirs", failing, env={"A": SECRET})))
    site.workspace.reaches("Failed", "theirs")
    return site.token_of(USER)


def test_a_user_sees_all_of_their_own_job_and_only_the_outside_of_anothers(workspace, site, token):
    send(site, "submit", token, text=text_of(job("mine", task(command="id -un > who", sweep="1-1"))))
    assert (workspace.reaches("Finished", "mine")["owner"], workspace.lines("who")) == (USER, [USER])
    for path in ["", "/events", *PRIVATE_PAGES]:
        assert site.request(f"/jobs/mine{path}", token=token).status == 200, path
        theirs = site.request(f"/jobs/theirs{path}", token=token)
        assert (theirs.status, SECRET in theirs.text) == (403 if path in PRIVATE_PAGES else 200, False), path
    for path in ("/", "/?column=detail,labels", "/nodes", "/folder", "/reports", "/submit"):
        page = site.request(path, token=token)
        assert (page.status, SECRET in page.text) == (200, False), path
    assert SECRET in site.request("/jobs/theirs/item?key=1", token=site.token_of(OTHER)).text


def test_a_user_changes_copies_and_replaces_only_their_own_jobs(workspace, site, token):
    for kind in ("Cancel", "Finish", "Requeue", "Rerun", "Check", "Hold", "Resume", "Modify"):
        assert site.post(kind, token, target={"job": "theirs"}).status == 403, kind
    page = site.request("/submit?copy=theirs", token=token)
    assert (page.status, SECRET in page.text) == (403, False)
    assert send(site, "check", token, text=text_of(job()), original="1").status == 403
    for document in (job("theirs"), job(owner=OTHER), job(owner="root")):
        assert send(site, "submit", token, text=text_of(document)).status == 403
    assert send(site, "submit", token, text=text_of(cluster(admins={"users": [USER]}))).status == 409
    assert site.get("jobs")["total"] == 1

    workspace.put(job_template("staff", users=[OTHER]))
    workspace.cli("sync")
    assert "is refused" in send(site, "submit", token, command="true", template="staff").words
    same = {"command": "true", "key": "a"}
    assert send(site, "submit", site.token_of(OTHER), **same).answer == {"location": "/jobs/3"}
    assert send(site, "submit", token, **same).answer == {"location": "/jobs/4"}
    assert send(site, "submit", token, **copy_form(site, 4, token)).answer == {"location": "/jobs/5"}
    assert workspace.reaches("Finished", "job-4-copy")["owner"] == USER


def test_a_sheet_is_read_only_with_the_rights_of_the_user(workspace, site):
    def press_for(button, user, name, **spec):
        text = text_of(job("j", task(command="echo {{ item }}", sweep={"file": name}), **spec))
        return send(site, button, site.token_of(user), text=text)

    (private := workspace.jobs / "private.txt").write_text(SECRET)
    private.chmod(0o640)
    (workspace.jobs / "link.txt").symlink_to(private)
    (workspace.jobs / "open.txt").write_text("a\n")
    (workspace.jobs / "open.txt").chmod(0o644)
    attempts = [
        press_for("check", USER, "private.txt"),
        press_for("download", USER, "link.txt"),
        press_for("submit", USER, str(private), owner="root"),
        press_for("check", "root", "private.txt", owner=USER),
    ]
    for outcome in attempts:
        assert f"Permission denied, for {USER}" in outcome.words
        assert SECRET not in str(outcome.answer)
    assert "cannot take the rights of stranger" in press_for("check", "stranger", "open.txt").words
    assert press_for("check", "root", "private.txt").commands == [f"echo {SECRET}"]
    assert press_for("submit", USER, "open.txt").answer == {"location": "/jobs/1"}
    workspace.reaches("Finished")
    assert site.request("/api/v1/jobs/j/logs/t/1").text == "a\n"


@pytest.mark.slow
def test_a_user_submits_and_acts_in_the_browser_and_has_no_buttons_for_anothers_job(workspace, site, token, page):
    page.goto(f"{site.base}/jobs/theirs?token={token}")
    expect(page.locator("h1")).to_have_text("theirs Failed")
    expect(page.locator("#heading :is(a, button), #tabs")).to_have_count(0)
    page.get_by_role("link", name="Submit", exact=True).click()
    expect(page.get_by_label("Folder")).to_have_value(os.path.expanduser(f"~{USER}"))
    page.get_by_label("Command", exact=True).fill("false")
    press(page, "Submit")
    expect(page.locator("h1")).to_have_text("job-2 Failed")
    press(page, "Rerun")
    press(page, "Yes, rerun")
    expect(page).to_have_url(f"{site.base}/jobs/3")
    assert workspace.reaches("Failed", 3)["owner"] == USER
    page.goto(site.base)
    expect(page.locator("td .name")).to_have_count(3)
    expect(page.get_by_label("Select job-2")).to_have_count(2)
    expect(page.get_by_label("Select theirs")).to_have_count(0)
