"""What a controller tells of its folder and its reports, with no browser."""

import csv
import json
import re
import shutil

from tests.support.manifests import job


def hold_removal(workspace, site, name):
    workspace.put(job(name, desiredState="Held"), path=f"{name}/j.yaml")
    site.post("Sync")
    shutil.rmtree(workspace.jobs / name)
    site.post("Sync")


def test_every_page_has_the_badges_until_the_folder_is_mended(workspace, site):
    broken = workspace.put(job("broken", prority=1))
    hold_removal(workspace, site, "j")
    paths = ["/", "/jobs/j", "/jobs/j/events", "/jobs/j/manifest", "/jobs/j/revisions", "/jobs/j/tasks/t"]
    paths += ["/jobs/j/tasks/t/1", "/nodes", f"/nodes/{next(iter(workspace.node_reasons()))}", "/folder", "/reports"]
    paths += ["/jobs/j/timeline", "/nowhere"]
    for path in paths:
        text = site.request(path).text
        assert 'title="1 invalid file"' in text and 'title="1 held removal"' in text, path
    broken.unlink()
    assert site.post("Sync", confirm=True).status == 200
    assert [path for path in paths if "alert-count" in site.request(path).text] == []


def test_a_script_confirms_the_removals_that_status_gave_it(workspace, site):
    hold_removal(workspace, site, "j")
    listed = site.get("status")["heldRemovals"]
    assert site.post("Sync", removals=listed).status == 400
    assert site.post("Sync", confirm=True, removals=listed, token=site.token_of("nobody")).status == 403
    assert site.post("Sync", confirm=True, removals=[]).status == 409
    assert workspace.status()["state"] == "Queued"
    reply = json.loads(site.post("Sync", confirm=True, removals=listed).text)
    assert reply["messages"] == ["cancel Job j: its manifest was removed"]


def test_held_removals_are_paged_and_confirmed_together(workspace, site):
    names = [f"j{number:02}" for number in range(52)]
    workspace.put(*(job(name, desiredState="Held") for name in names), path="sub/all.yaml")
    site.post("Sync")
    shutil.rmtree(workspace.jobs / "sub")
    site.post("Sync")
    first, second = (site.request(path).text for path in ("/folder", "/folder?removals=2"))
    assert 'href="/folder?removals=2" rel="next"' in first
    assert [re.findall(r'class="name" href="/jobs/(\w+)"', text) for text in (first, second)] == [
        names[:50],
        names[50:],
    ]
    assert "This cancels 52 jobs: j00," in second and "and 42 more in the list" in second
    command = json.loads(re.search("data-command='(.*?)'", second)[1])
    assert site.request("/api/v1/commands", command).status == 200
    assert site.get("status")["jobs"]["Canceled"] == 52


def test_accents_survive_in_the_csv_for_excel_and_the_plain_csv_has_no_mark(workspace, site):
    workspace.put(job(project="Zoë's café, 東京"))
    workspace.reaches("Finished")
    assert "by=project&amp;format=excel-csv" in site.request("/reports").text
    for style, start in (("excel-csv", "\N{BYTE ORDER MARK}project,"), ("csv", "project,")):
        downloaded = site.request(f"/api/v1/report?by=project&format={style}").text
        printed = workspace.cli("report", "--by", "project", "-o", style).stdout
        for text in (downloaded, printed):
            assert text.startswith(start)
            assert list(csv.reader(text.splitlines()))[1][:2] == ["Zoë's café, 東京", "1"]
        assert ("\r\n" in downloaded) == (style == "excel-csv")
