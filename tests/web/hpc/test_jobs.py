"""Making, changing and stopping jobs and tasks through HPC Pack's REST API."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import manifests
from tests.web.hpc.conftest import ME, Client, as_properties, as_values, serve

TRUE = {"CommandLine": "true"}


def sweep(end, command="true", **values):
    return {"CommandLine": command, "Type": "ParametricSweep", "StartValue": 1, "EndValue": end} | values


def test_a_job_is_built_from_properties_and_runs_in_its_owners_home(api):
    first = {"Name": "step one", "CommandLine": "echo $A $B; pwd; echo trouble >&2"}
    job = api.draft(first, sweep(20, "echo item ** ^*", IncrementValue=10, DependsOn="Step One"), Name="Night run")
    assert api.values(job, "name,STATE,SubmitTime,JobTemplate") == ["Night run", "Configuring", "", "Default"]
    api.post(f"{job}/envVariables", A="{{ a }}", B="of the job")
    api.post(f"{job}/tasks/1/envVariables", B="of the task")
    api.post(f"{job}/submit", Priority="1", UserName=f"HPC\\{ME}", Password="s3cr3t")
    api.reaches(job, "Finished")
    assert api.values(job, "Priority,ExpandedPriority,ErrorMessage,Progress") == ["BelowNormal", "1000", "", "100"]
    number = job.removeprefix("jobs/")
    assert [list(as_values(row["Properties"]).values()) for row in api.get(f"{job}/tasks")] == [
        [f"{number}.1", "step one", "Finished", first["CommandLine"], "0", number, "1", "0"],
        [f"{number}.2.1", "task-2", "Finished", "echo item 01 *", "0", number, "2", "1"],
        [f"{number}.2.2", "task-2", "Finished", "echo item 11 *", "0", number, "2", "2"],
    ]
    assert api.column(f"{job}/tasks", "Output")[0] == f"{{{{ a }}}} of the task\n{os.path.expanduser('~')}\ntrouble\n"
    assert api.values(f"{job}/tasks/2", "DependsOn,InstanceId,CommandLine") == ["step one", "0", "echo item ** ^*"]
    (ended,) = api.values(job, "EndTime")
    age = datetime.now(UTC) - datetime.strptime(ended, "%m/%d/%Y %I:%M:%S %p").replace(tzinfo=UTC)
    assert timedelta() <= age < timedelta(minutes=5)
    assert api.values(job, "ChangeTime") == [ended]
    assert "s3cr3t" not in api.request("GET", job, Render="HpcJobXml").text + api.workspace.log


def test_output_is_the_end_of_what_went_to_no_file(api, tmp_path):
    long = {"CommandLine": "seq 5000"}
    job = api.submit(long, {"CommandLine": "echo out; echo err >&2", "StdOutFilePath": tmp_path / "out"})
    api.reaches(job, "Finished")
    end, only_errors = api.column(f"{job}/tasks", "Output")
    assert (len(end), end[-10:], only_errors) == (4000, "4999\n5000\n", "err\n")


def test_variables_and_custom_properties_are_kept_apart_and_none_is_lost_to_another_request(api):
    job = api.draft(TRUE, TRUE)
    places = [f"{holder}/{kind}" for holder in (job, f"{job}/tasks/1") for kind in ("envVariables", "customProperties")]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda pair: api.post(pair[0], **{pair[1]: pair[0]}), [(p, n) for p in places for n in "AB"]))
    for place in places:
        api.post(place, EMPTY="")
        assert as_values(api.get(place)) == {"A": place, "B": place, "EMPTY": ""}
        missing = {"none": ""} if "env" in place else {}
        assert as_values(api.get(place, names="a, none")) == {"a": place} | missing
    assert api.get(f"{job}/tasks/2/envVariables") == api.get(f"{job}/tasks/2/customProperties") == []
    assert api.refusal("POST", places[0], {"A B": "1"})[0] == 400


def test_properties_change_one_at_a_time_until_the_job_ends(api):
    parent = api.draft()
    job = api.draft(TRUE, MinCores=2, MaxCores=4, MinMemory=1)
    api.put(
        job, MaxCores=3, MaxMemory=9999999, Preemptable=False, ExcludedNodes="LEFT", HoldUntil="3/4/2090 1:00:00 PM"
    )
    api.send("PUT", job, [{"name": "name", "value": "new name"}, {"NAME": "Progress", "VALUE": 7}])
    names = "MinCores,MaxCores,MinMemory,Preemptable,ExcludedNodes,HoldUntil,Name,Progress"
    assert api.values(job, names) == ["2", "3", "1", "False", "left", "3/4/2090 1:00:00 PM", "new name", "7"]
    assert "no e-mail channel" in api.refusal("PUT", job, {"NotifyOnStart": True})[1]
    api.put(
        job, NotifyOnStart=False, AutoCalculateMin=True, ParentJobIds=parent.removeprefix("jobs/"), ExcludedNodes=""
    )
    assert api.values(job, "AutoCalculateMin,MaxCores,ParentJobIds,ExcludedNodes") == ["True", "3", parent[5:], ""]
    api.send("POST", f"{job}/cancel")
    assert api.refusal("PUT", job, {"Name": "late"})[0] == 409
    api.post(f"{job}/customProperties", note="kept")
    assert api.values(job, "Name,State") == ["new name", "Canceled"]


def test_a_task_keeps_its_number_through_any_change_before_it_is_submitted(api):
    job = api.draft({"Name": "a", "CommandLine": "echo *", "MaxCores": 2}, {"Name": "b"} | TRUE)
    task = f"{job}/tasks/1"
    api.put(task, Name="first of all", Type=1, StartValue=1, EndValue=9)
    api.put(task, StartValue=7, MinCores=3)
    assert api.values(task, "Name,MinCores,MaxCores,EndValue") == ["first of all", "3", "3", "9"]
    api.put(task, MinNodes=1, MaxNodes=1)
    api.put(f"{job}/tasks/2", DependsOn="first of all", RuntimeSeconds=90)
    assert api.refusal("PUT", task, {"DependsOn": "b"})[1].startswith("tasks would depend on each other")
    assert api.refusal("PUT", f"{task}/subtasks/1", {"Name": "x"})[0] == 409
    api.post(f"{job}/submit")
    api.reaches(job, "Finished")
    assert api.column(f"{job}/tasks", "Output") == ["7\n", "8\n", "9\n", ""]
    assert api.column(f"{job}/tasks", "InstanceId") == ["1", "2", "3", "0"]
    assert api.values(task, "UnitType") + api.values(f"{job}/tasks/2", "RuntimeSeconds") == ["Node", "90"]
    assert api.refusal("PUT", task, {"CommandLine": "false"})[0] == 409
    api.post(f"{task}/customProperties", checked="yes")
    assert api.workspace.status(job[5:])["conditions"] == []


def test_a_task_has_the_name_that_its_author_gave_it(api):
    names = ["a", "a", "b--2", "c d"]
    assert api.column(f"{api.draft(*(TRUE | {'Name': name} for name in names))}/tasks", "Name") == names
    api.workspace.put(manifests.job("written", manifests.task("build--2")))
    number = api.workspace.reaches("Finished", "written")["id"]
    assert api.column(f"jobs/{number}/tasks", "Name") == ["build--2"]


def test_a_failed_task_is_mended_and_runs_only_when_the_job_is_requeued(api):
    job = api.submit({"CommandLine": "exit 3"})
    api.reaches(job, "Failed")
    assert api.values(f"{job}/tasks/1", "ExitCode,ErrorMessage") == ["3", "exited with code 3"]
    assert api.values(job, "AllocatedNodes") == api.values(f"{job}/tasks/1", "AllocatedNodes") != [""]
    api.put(f"{job}/tasks/1", CommandLine="true")
    assert api.values(job, "State,RequeueCount") == ["Failed", "0"]
    api.send("POST", f"{job}/requeue")
    api.reaches(job, "Finished")
    assert api.values(job, "RequeueCount") == api.values(f"{job}/tasks/1", "RequeueCount") == ["1"]
    assert api.refusal("POST", f"{job}/requeue")[0] == 409


def test_a_task_that_is_canceled_is_failed_if_it_had_started(api):
    job = api.submit(sweep(4, "sleep 600"), MaxCores=1, NodeGroups="ComputeNodes", NodeGroupOp="Uniform")
    subtasks = f"{job}/tasks/1/subtasks"
    api.reaches(f"{subtasks}/1", "Running")
    assert api.column("jobs", "Id", nodeNames="nowhere,left,RIGHT") == [job[5:]]
    api.send("POST", f"{subtasks}/4/cancel", "not needed")
    api.send("POST", f"{subtasks}/3/finish", "known")
    api.send("POST", f"{subtasks}/1/cancel", "too slow", forced=True)
    api.reaches(f"{subtasks}/2", "Running")
    api.send("POST", f"{subtasks}/2/finish", "enough")
    api.reaches(job, "Failed")
    assert api.column(f"{job}/tasks", "State") == ["Failed", "Finished", "Finished", "Canceled"]
    assert api.column(f"{job}/tasks", "ErrorMessage") == [
        f"{verb} by {ME}: {why}"
        for verb, why in [
            ("canceled", "too slow"),
            ("finished", "enough"),
            ("finished", "known"),
            ("canceled", "not needed"),
        ]
    ]
    assert api.column(f"{job}/tasks", "InstanceId", filter="TaskState eq Failed") == ["1"]
    api.send("POST", f"{subtasks}/4/requeue")
    api.reaches(f"{job}/tasks/1", "Running")
    api.send("POST", f"{job}/tasks/1/cancel")
    api.reaches(job, "Failed")
    assert api.values(f"{job}/tasks/1", "State") == ["Canceled"]


def test_a_requeued_task_that_is_canceled_in_the_queue_shows_nothing_of_its_earlier_attempt(api):
    job = api.submit({"CommandLine": "exit 3"}, {"CommandLine": "sleep 600"}, MaxCores=1)
    api.reaches(f"{job}/tasks/2", "Running")
    api.send("POST", f"{job}/tasks/1/requeue")
    api.send("POST", f"{job}/cancel")
    api.reaches(job, "Canceled")
    assert api.column(f"{job}/tasks", "State") == ["Canceled", "Failed"]
    assert api.values(f"{job}/tasks/1", "PreviousState,ExitCode,RequeueCount") == ["Queued", "", "1"]


def test_a_job_runs_until_it_is_canceled_or_finished(api):
    xml = '<Job RunUntilCanceled="True" MinCores="1" MaxCores="1"><Tasks><Task CommandLine="true"/></Tasks></Job>'
    job = f"jobs/{api.send('POST', 'jobs/jobFile', f'{chr(10)}  {xml}')}"
    api.send("POST", f"{job}/submit", {})
    api.reaches(f"{job}/tasks/1", "Finished")
    assert api.values(job, "State,RunUntilCanceled") == ["Running", "True"]
    api.send("POST", f"{job}/cancel", "for tonight")
    api.reaches(job, "Canceled")
    assert api.values(job, "ErrorMessage,PreviousState") == [f"canceled by {ME}: for tonight", "Running"]
    api.send("POST", f"{job}/requeue")
    api.reaches(job, "Running")
    api.send("POST", f"{job}/finish")
    api.reaches(job, "Finished")


@pytest.mark.parametrize("nothing", [{}, [], "", b"null", b""])
def test_any_empty_body_is_no_properties_and_no_message(api, nothing):
    assert api.request("POST", f"jobs/{api.send('POST', 'jobs', nothing)}/cancel", nothing).status == 204


def test_a_template_applies_as_it_does_everywhere(api):
    assert api.get("jobs/templates") == ["Default", "students"]
    assert 'did you mean "students"' in api.refusal("POST", "jobs", {"JobTemplate": "student"})[1]
    job = api.submit(TRUE, JobTemplate="Students", Priority="Highest")
    api.reaches(job, "Failed")
    assert "priority" in api.values(job, "ErrorMessage")[0]
    assert api.refusal("POST", f"{job}/customProperties", {"a": "b"})[0] == 409


def test_what_cannot_be_carried_over_is_named_in_a_header(api):
    response = api.request("POST", "jobs", as_properties({"CanGrow": "False\r\nA: é", "UserName": "somebody"}))
    assert response.headers.get_all("Orchestrator-Warning") == [
        "UserName is left out, since a job runs as whoever creates it",
        r'CanGrow="False\r\nA: \xe9" cannot be carried over, and is left out',
    ]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "jobs", {"Priorty": "1"}, 400, 'did you mean "Priority"'),
        ("POST", "jobs", {"State": "Finished"}, 400, "cannot be set"),
        ("POST", "jobs", {"MinCores": "many"}, 400, "MinCores"),
        ("POST", "jobs", b"[{", 400, "not JSON"),
        ("POST", "jobs", b'["caf\xe9"]', 400, "not UTF-8"),
        ("POST", "jobs", "text", 400, "not a list of properties"),
        ("POST", "jobs", [{"Name": "Name", "Value": []}], 400, "one value"),
        ("POST", "jobs/jobFile", "<Job>", 400, "malformed XML"),
        ("POST", "jobs/jobFile", '<!DOCTYPE Job [<!ENTITY a "b">]><Job Name="&a;"/>', 400, "has a DTD"),
        ("POST", "jobs/jobFile", "<JobTemplate/>", 400, "not a job"),
        ("POST", "{job}/tasks", {"Name": "idle"}, 400, "no CommandLine"),
        ("POST", "{job}/cancel", "x" * 2001, 400, "longer than"),
        ("PUT", "{job}", {"Progress": 101}, 400, "out of range"),
        ("GET", "{job}/tasks/2", None, 404, "there is no task"),
        ("GET", "{job}/tasks/1/subtasks/2", None, 404, "there is no task"),
        ("GET", f"jobs/{10**17}", None, 404, "there is no job"),
        ("POST", f"jobs/{10**17}/cancel", None, 404, "there is no job"),
        ("GET", f"jobs/{10**30}", None, 404, "the API has no"),
        ("DELETE", "{job}", None, 405, "use GET or PUT"),
    ],
)
def test_bad_requests_are_explained(api, idle_job, method, path, body, status, words):
    got, message = api.refusal(method, path.format(job=idle_job), body)
    assert (got, words in message) == (status, True), message


@pytest.fixture(scope="module")
def idle_job(served):
    return Client(served).draft(TRUE)


def test_a_draft_and_a_continuation_outlast_the_controller(api):
    job = api.draft(sweep(3, "echo $A"), Name="over night")
    api.put(f"{job}/tasks/1", Name="new name", StartValue=2)
    api.post(f"{job}/tasks/1/envVariables", A="kept")
    pages = api.pages(f"{job}/tasks", "InstanceId", rowsPerRead=1)
    assert next(pages) == ["1"]
    api.workspace.kill()
    serve(api.workspace)
    assert list(pages) == [["2"]]
    api.post(f"{job}/submit")
    api.reaches(job, "Finished")
    assert api.values(f"{job}/tasks/1/subtasks/2", "Name,Output") == ["new name", "kept\n"]
