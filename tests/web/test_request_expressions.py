"""Requests that are expressions, with real processes, in the commands and on the dashboard's pages."""

from tests.support.manifests import job, task
from tests.support.submitting import send

OUTLAST_THE_FIRST = 'echo "$CCP_RUNTIME"; [ {{ attempt }} = 2 ] || sleep 60'


def test_a_retry_gets_its_own_run_time_and_every_request_is_shown(workspace, site):
    run_time = "{{ '100ms' if attempt == 1 else '1h' }}"
    fields = {"memory": "{{ item * attempt }}Mi", "runTime": run_time, "retries": 1}
    workspace.put(job("j", task(command=OUTLAST_THE_FIRST, sweep={"values": [3, 2**30, "NA"]}, **fields)))
    workspace.reaches("Failed")
    assert [(one["reason"], one["request"]) for one in site.get("jobs/j/attempts/t/1")["items"]] == [
        ("RunTimeExceeded", {"cores": 1, "gpus": 0, "memory": 3 * 2**20, "runTime": 0.1}),
        ("Succeeded", {"cores": 1, "gpus": 0, "memory": 6 * 2**20, "runTime": 3600}),
    ]
    assert site.request("/api/v1/jobs/j/logs/t/1").text == "3600\n"
    assert "1 core, 6Mi of memory, a runTime of 1h" in site.request("/jobs/j/tasks/t/1").text
    too_large = "1 core, 1024Ti of memory for 100ms, which no node"
    assert too_large in site.request("/jobs/j/tasks/t/2").text
    for text in (site.request("/jobs/j").text, workspace.cli("describe", "job", "j").stdout):
        assert (too_large in text, "cannot do arithmetic" in text, "Other causes" in text) == (True, True, False)
    expanded = workspace.json("expand", str(workspace.jobs / "j.yaml"))["items"]
    assert (expanded[0]["request"]["memory"], "NA" in expanded[2]["requestError"]) == (3 * 2**20, True)


def test_the_submit_page_takes_expressions_and_reports_their_faults(workspace, site):
    fields = {"command": "true", "sweep": "1-2", "folder": str(workspace.jobs)}
    assert "Error in memory" in send(site, "check", **fields, memory="{{ index }}").words
    assert "the item 1 will fail" in send(site, "check", **fields, cores="{{ index - 1 }}").words
    assert send(site, "submit", **fields, cores="{{ attempt }}", memory="{{ index }}Mi").answer["location"] == "/jobs/1"
    workspace.reaches("Finished", "job-1")
    assert site.get("jobs/1/attempts/main/2")["items"][0]["request"]["memory"] == 2 * 2**20
