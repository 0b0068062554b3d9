"""The JSON API and the metrics."""

import json
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support.manifests import job, task
from tests.support.workspace import PROJECT


def submit(site, *documents):
    offers = [{"document": document, "folder": str(site.workspace.jobs)} for document in documents]
    return site.post("Submit", offers=offers)


def test_it_answers_what_the_commands_print(site):
    sweep = task(command="seq 50000; echo bad * >&2; [ * != 20 ]", sweep="10-50:10", retries=1)
    submit(
        site, job("j", task("a"), sweep, labels={"k": "v"}), job("Z", priority=1, project="film", desiredState="Held")
    )
    site.workspace.reaches("Failed")
    for path, words in {"jobs/j": "get job j", "jobs/1/events": "get events j", "templates": "get templates"}.items():
        assert site.get(path) == site.workspace.json(*words.split())
    assert [event["id"] for event in site.get("events?after=1&limit=2")["items"]] == [2, 3]
    assert site.get("jobs/Z/explain")["reason"] == "Held"
    assert site.get("report?by=day")["items"][0]["subTasksFailed"] == 1
    rows = site.workspace.subtasks()
    assert site.get("jobs/j/tasks?offset=2&limit=3") == {"items": rows[2:5], "total": 6}
    assert site.get("jobs/j/tasks?state=failed&task=t") == {"items": [rows[2]], "total": 1}
    queries = {"": "jZ", "sort=-name": "Zj", "sort=priority&limit=1": "Z", "state=failed,running": "j", "offset=1": "Z"}
    queries |= {"search=FIL": "Z", "search=k%3Dv": "j", "search=1": "j", "owner=stranger": "", "search=%25'": ""}
    assert {q: "".join(one["metadata"]["name"] for one in site.get(f"jobs?{q}")["items"]) for q in queries} == queries

    assert site.request("/api/v1/jobs/j/logs/t/20").text.split() == [str(n) for n in range(1, 50001)]
    end = site.request("/api/v1/jobs/j/logs/t/20?stream=stderr&attempt=1&offset=-3&length=2")
    assert (end.text, end.headers["Log-Offset"], end.headers["Log-Size"]) == ("20", "4", "7")

    families = list(text_string_to_metric_families(site.request("/metrics").text))
    values = {(sample.name[13:], *sample.labels.values()): sample.value for one in families for sample in one.samples}
    wanted = {("jobs", "Failed"): 1, ("waiting_jobs", "Held"): 1, ("subtasks_ended_total", "Finished"): 5}
    assert values.items() >= (wanted | {("nodes", "Online"): 1, ("jobs_started_total",): 1, ("trouble",): 0}).items()
    assert {name for name, *_ in values} <= set(
        re.findall(r"`(\w+)`", (PROJECT / "docs/reference/metrics.md").read_text())
    )


def test_bad_requests_get_a_reason_and_change_nothing(site):
    submit(site, job(desiredState="Held"))
    reads = {"jobs/x": 404, "jobs?limit=x": 400, "jobs?sort=record": 400, "jobs?state=odd": 400, "report?since=3": 400}
    reads |= {"jobs/j/logs/t/1": 404, "jobs/j/logs/t/x": 400, "jobs/j/tasks?task=x": 404, "nothing": 404}
    reads |= {"jobs?stat=failed": 400, "nodes?limit=1": 400, "nothing?a=1": 404}
    for path, status in reads.items():
        response = site.request(f"/api/v1/{path}")
        assert (response.status, '"message"' in response.text) == (status, True), path
    pages = {"/jobs/x": 404, "/?page=0": 400, "/?page=9": 200, "/nodes/x": 404, "/x": 404, "/static/..%2Fapi.py": 404}
    assert {path: site.request(path).status for path in pages} == pages
    target = {"job": "j"}
    assert site.post("Cancel", target=target, mod="force").status == 400
    assert site.post("Cancel", target=target | {"index": 1}).status == 400
    assert site.post("Resume", target=target | {"task": "t"}).status == 409
    assert site.post("Cancel", target=target | {"task": "x"}).status == 404
    assert site.post("SetNodeState", names=["x"], state="Offline").status == 404
    assert site.post("Modify", target=target, fields={"priority": 9000}, isChecked=True).status == 409
    assert site.post("Modify", target=target, fields={"owner": "root"}).status == 409
    assert "comand" in submit(site, job("k", {"name": "t", "comand": "true"})).text
    assert [(one["status"]["reason"], one["status"]["priority"]) for one in site.get("jobs")["items"]] == [
        ("Held", 2000)
    ]


def test_pages_show_a_schedules_next_time_and_earlier_runs(site):
    site.workspace.put(job(schedule={"cron": "0 2 29 2 *", "timezone": "UTC"}))
    site.workspace.cli("sync")
    site.workspace.cli("rerun", "j")
    day = site.workspace.reaches("Finished")["nextTime"][:7]
    assert re.search(f"Next: <time[^>]*{day}", site.request("/").text)
    assert re.search(
        f'(?s)Next time</dt><dd><time[^>]*{day}.*id="runs".*"/jobs/2".*"/jobs/1"', site.request("/jobs/j").text
    )


def test_pages_show_what_ran_after_an_edit_and_only_to_its_owner(site):
    for word in ("<old>", "new"):
        site.workspace.put(job("j", task(command=f"echo '{word}' *", sweep="7-7", env={"A": "b"})))
        site.workspace.cli("sync")
        site.workspace.reaches("Finished")
    assert site.post("Modify", target={"job": "j"}, fields={"priority": 9000}).status == 409
    assert site.get("jobs/j/events")["items"][-1]["reason"] == "EditRefused"
    pages = {
        "tasks/t/7": r"(?s)revision=1.*A=b.*echo &#39;&lt;old&gt;&#39; 7",
        "manifest": r"(?s)1; the latest is.*&lt;old&gt;",
        "manifest?revision=2": r"echo &#39;new&#39;",
        "revisions": r"(?s)Revision 2.*file j.yaml.*Revision 1",
    }
    for path, pattern in pages.items():
        assert re.search(pattern, site.request(f"/jobs/j/{path}").text), path
        assert site.request(f"/jobs/j/{path}", token=site.token_of("nobody")).status == 403
    assert site.request("/jobs/j/manifest?revision=3").status == 404


def test_a_check_through_the_api_shows_on_the_pages(site):
    site.workspace.put(job("j", task(command="touch '<f*>'", sweep="1-2", outputs=["<f*>"])))
    site.workspace.reaches("Finished")
    (site.workspace.jobs / "<f2>").unlink()
    assert json.loads(site.post("Check", target={"job": "j"}).text)["files"]["differing"] == 1
    (row,) = site.get("jobs/j/tasks?outdated=true")["items"]
    assert (row["index"], row["outdated"]) == (2, [{"reason": "OutputGone", "message": "its output <f2> is gone"}])
    why = "its output &lt;f2&gt; is gone"
    pages = {
        "": f"(?s){why}.*Check files.*makes <code>&lt;f\\*&gt;",
        "/tasks/t?outdated=true": f"(?s)Outputs.*&lt;f\\*&gt;.*{why}",
        "/tasks/t/2": f"(?s){why}.*Outputs</dt><dd><code>&lt;f2&gt;",
    }
    for path, pattern in pages.items():
        assert re.search(pattern, site.request(f"/jobs/j{path}").text), path
