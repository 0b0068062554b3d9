"""Filters, sorting and both kinds of paging."""

from datetime import UTC, datetime
from functools import partial

import pytest

from tests.support.workspace import until, wait_for_file
from tests.web.hpc.conftest import ME, Client
from tests.web.hpc.test_jobs import TRUE, sweep


def since_now():
    """Returns a filter for all that changes from now on."""
    return f"ChangeTimeFrom eq {datetime.now(UTC).isoformat()}"


def test_jobs_are_filtered_sorted_and_paged(api):
    recent = since_now()
    a, b, c, d = (
        api.draft(Name=name, Priority=priority, NodeGroups=group)[5:]
        for name, priority, group in [("z z", 2, "big"), ("Y", 4, ""), ("x", 2, "spare,BIG"), ("Y", 0, "")]
    )
    api.send("POST", f"jobs/{b}/cancel")
    assert list(api.pages("jobs", "Id", filter=recent, rowsPerRead=3)) == [[a, b, c], [d]]
    assert list(api.pages("jobs", "Id", filter=recent, rowsPerRead=2, asc=False)) == [[d, c], [b, a]]
    for sort, order in {
        "name": [c, b, d, a],
        "Priority": [d, a, c, b],
        "State": [a, c, d, b],
        "NodeGroups": [b, d, a, c],
        "None": [a, b, c, d],
    }.items():
        for asc in (True, False):
            pages = api.pages("jobs", "Id", filter=recent, sortJobsBy=sort, asc=asc, rowsPerRead=1)
            assert [job for (job,) in pages] == (order if asc else order[::-1]), sort
    assert api.column("jobs", "Id", filter=f"JobState eq canceled,Failed AND {recent}", owner=f"HPC\\{ME}") == [b]
    assert api.column("jobs", "Id", filter=f"{recent} and NodeGroup eq 'Big' and JobState eq null") == [a, c]
    assert api.column("jobs", "Id", filter=recent, owner="somebody") == []
    for start, rows in [(0, 3), (3, 1), (4, 0)]:
        response = api.request("GET", "jobs", filter=recent, startRow=start, rowsPerRead=3, queryId="ignored")
        assert (len(response.data), response.headers["x-ms-row-count"]) == (rows, "4")
        assert "x-ms-continuation-queryId" not in response.headers
    later = since_now()
    api.put(f"jobs/{c}", Project="changed")
    assert api.column("jobs", "Id", filter=later) == [c]


def test_numbers_and_times_from_jobs_manifests_are_sorted_by_value(api):
    recent = since_now()
    late = api.draft(RuntimeSeconds=100, HoldUntil="10/1/2090")[5:]
    early = api.draft(RuntimeSeconds=20, HoldUntil="9/1/2090")[5:]
    for sort in ("RuntimeSeconds", "HoldUntil"):
        assert api.column("jobs", "Id", filter=recent, sortJobsBy=sort) == [early, late]


def test_a_continuation_skips_no_row_when_earlier_ones_leave_the_filter(api):
    recent = since_now()
    jobs = [api.draft(sweep(3)) for _ in range(3)]
    pages = api.pages("jobs", "Id", filter=f"{recent} and JobState eq Configuring", rowsPerRead=1)
    api.send("POST", f"jobs/{next(pages)[0]}/cancel")
    assert list(pages) == [[jobs[1][5:]], [jobs[2][5:]]]
    pages = api.pages(f"{jobs[1]}/tasks", "InstanceId", filter="TaskState eq Configuring", rowsPerRead=1)
    api.send("POST", f"{jobs[1]}/tasks/1/subtasks/{next(pages)[0]}/cancel")
    assert list(pages) == [["2"], ["3"]]


@pytest.fixture(scope="module")
def tasks(served):
    """Gives the path of the tasks of a job that has ended: a sweep whose exit codes are 2, 1 and 0, and two others."""
    api = Client(served)
    prep = TRUE | {"Name": "c", "Type": "NodePrep"}
    job = api.submit(sweep(3, "exit $((3 - *))", Name="b"), TRUE | {"Name": "A"}, prep, MaxCores=1)
    api.reaches(job, "Failed")
    return f"{job}/tasks"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, "1.1 1.2 1.3 2 3.1"),
        ({"expandParametric": False}, "1 2 3"),
        ({"sortTasksBy": "name"}, "2 1.1 1.2 1.3 3.1"),
        ({"sortTasksBy": "State"}, "1.3 2 3.1 1.1 1.2"),
        ({"sortTasksBy": "ExitCode"}, "1.3 2 3.1 1.2 1.1"),
        ({"sortTasksBy": "StartTime", "filter": "TaskIds eq 1,3"}, "3.1 1.1 1.2 1.3"),
        ({"filter": "TaskStates eq Finished,Dispatching"}, "1.3 2 3.1"),
        ({"filter": "TaskState eq Failed", "expandParametric": False}, "1"),
        ({"filter": "TaskInstanceIds eq 0,2,999999999999"}, "1.2 2"),
        ({"filter": "TaskIds eq 1 and TaskInstanceIds eq 3,1"}, "1.1 1.3"),
        ({"filter": "ChangeTimeFrom eq 1/2/2000"}, "1.1 1.2 1.3 2 3.1"),
        ({"filter": "ChangeTimeFrom eq 2090-01-02"}, ""),
    ],
)
def test_tasks_are_filtered_sorted_and_paged(api, tasks, query, expected):
    ids = [f"{tasks.split('/')[1]}.{one}" for one in expected.split()]
    for asc, order in [(True, ids), (False, ids[::-1])]:
        assert [one for page in api.pages(tasks, "TaskId", rowsPerRead=2, asc=asc, **query) for one in page] == order
        assert api.column(tasks, "TaskId", startRow=1, rowsPerRead=3, asc=asc, **query) == order[1:4]
    assert api.request("GET", tasks, startRow=0, **query).headers["x-ms-row-count"] == str(len(ids))


def test_only_the_tasks_that_have_changed_are_listed(api):
    job = api.submit(sweep(2, "exit $((* - 1))"))
    api.reaches(job, "Failed")
    recent = since_now()
    api.send("POST", f"{job}/requeue")
    until(lambda: api.values(f"{job}/tasks/1/subtasks/2", "RequeueCount,State") == ["1", "Failed"])
    assert api.column(f"{job}/tasks", "InstanceId", filter=recent) == ["2"]


def test_a_client_that_polls_sees_a_sweep_end_while_its_job_goes_on(api, tmp_path):
    job = api.submit(sweep(1, wait_for_file(tmp_path / "go")), {"CommandLine": "sleep 600"}, MinCores=2, MaxCores=2)
    for task in (1, 2):
        api.reaches(f"{job}/tasks/{task}", "Running")
    changed = partial(api.column, f"{job}/tasks", "State", filter=since_now(), expandParametric=False)
    before = changed()
    (tmp_path / "go").touch()
    api.reaches(f"{job}/tasks/1", "Finished")
    after = changed()
    api.send("POST", f"{job}/cancel")
    api.reaches(job, "Canceled")  # the next test has the same nodes
    assert (before, after) == ([], ["Finished"])


def test_a_page_that_would_be_huge_is_refused(api):
    tasks = f"{api.draft(sweep(10_000, 'x' * 100_000))}/tasks"
    status, message = api.refusal("GET", tasks, rowsPerRead=400)
    assert (status, message.endswith("set rowsPerRead to 335 or less")) == (400, True), message


def test_any_page_of_ten_million_sub_tasks_can_be_read(api):
    tasks = f"{api.draft(sweep(10_000_000, 'echo *'))}/tasks"
    assert api.column(tasks, "CommandLine", startRow=9_999_998) == ["echo 9999999", "echo 10000000"]
    assert next(api.pages(tasks, "InstanceId", asc=False, rowsPerRead=1, sortTasksBy="State")) == ["10000000"]
    assert len(api.column(tasks, "InstanceId")) == 10
    assert "too many to sort" in api.refusal("GET", tasks, sortTasksBy="EndTime")[1]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"properties": "Id,Nmae"}, 'did you mean "Name"'),
        ({"filter": "State eq Queued"}, 'did you mean "JobState"'),
        ({"filter": "JobState ne Queued"}, "is not a filter"),
        ({"filter": "JobState eq Done"}, "is not known"),
        ({"filter": "ChangeTimeFrom eq soon"}, "soon"),
        ({"startRow": -1}, "not a whole number"),
        ({"queryId": "abc"}, "does not continue this list"),
    ],
)
def test_a_bad_query_is_explained(api, query, words):
    status, message = api.refusal("GET", "jobs", **query)
    assert (status, words in message) == (400, True), message
