"""The views by which people find things: searches, failures by cause, items, differences and the timeline."""

from unittest.mock import Mock

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.records.failure_keys import failure_key
from orchestrator.model.states import State
from orchestrator.model.values import parse_new_priority
from orchestrator.views.failures import failures_of
from orchestrator.views.items import named_subtasks, with_linked_subtasks
from orchestrator.views.jobs import find_job
from orchestrator.views.revision_diffs import diffs_of
from orchestrator.views.subtasks import subtask_views
from orchestrator.views.tasks import select_tasks
from orchestrator.views.timeline import timeline_of
from tests.support.manifests import cluster, job, node, task


def tasks_of(rig):
    return select_tasks(rig.store, find_job(rig.store, "j"))


def listed(rig, search="", states=""):
    return [record.name for record in rig.store.job_page(states, "", search, "id", 0, 50).jobs]


def failures(rig, most=20):
    found = failures_of(rig.store, tasks_of(rig), most)
    causes = [(cause.task.name, cause.indexes, cause.first.node) for cause in found.causes]
    return causes, found.with_other_causes, found.failed_upstream


def chain(rig, text):
    tasks = tasks_of(rig)
    found = with_linked_subtasks(rig.store, tasks, named_subtasks(tasks, text))
    return [(row.task, row.index, row.key) for task in found for row in subtask_views(rig.store, task)]


@pytest.mark.parametrize(
    ("search", "names"),
    [
        ("CAFE", ["one"]),
        ("strasse", ["one"]),
        ("Twö", ["two"]),
        ("#2", ["two"]),
        ("2", ["two", "take2"]),
        ("zoe", ["take2"]),
        ("lodz", ["take2"]),
        ("Artist=ZOE", ["take2"]),
        ("artist=zo", []),
        ("artist", []),
        ("%", []),
    ],
)
def test_a_search_ignores_case_and_accents(rig, search, names):
    rig.put(job("one", project="Café Straße"))
    rig.put(job("two"))
    rig.put(job("take2", labels={"artist": "Zoë", "site": "Łódź"}))
    assert listed(rig, search) == names


def test_held_jobs_are_listed_whether_or_not_they_have_started(rig):
    rig.put(job("started", task(sweep="1-9")), job("queued"), job("held", desiredState="Held"))
    rig.do("Hold", "started")
    assert sorted(listed(rig, states="Held")) == ["held", "started"]
    assert rig.store.job_page("", "", "", "id", 0, 0).counts == {"Held": 2, "Queued": 2, "Running": 1}


def test_failures_count_only_what_is_failed_now_and_add_up(rig):
    rig.put(node("a"), node("b"))
    rig.put(job("j", task(sweep="1-6"), task("after", dependsOn="t"), autoExclude=False))
    rig.drain(failing=["a", "b"])
    (on_one, on_other), others, upstream = failures(rig)
    assert ({on_one[2], on_other[2]}, others, upstream) == ({"a", "b"}, 0, 1)
    assert sum(cause.total for cause in failures_of(rig.store, tasks_of(rig), 1).causes) + failures(rig, 1)[1] == 6
    rig.put(job("j", task(sweep="1-2"), task("after", dependsOn="t"), autoExclude=False, desiredState="Held"))
    assert (
        sum(cause.total for cause in failures_of(rig.store, tasks_of(rig), 9).causes)
        == rig.status()["counts"]["failed"] - failures(rig)[2]
    )
    assert all(cause.first.subtask <= 2 for cause in failures_of(rig.store, tasks_of(rig), 9).causes)


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        ("curl: (22) The requested URL returned error: 404", "curl: (22) The requested URL returned error: 503", False),
        ("GET /a/1: HTTP/1.1 404", "GET /a/2: HTTP/1.1 503", False),
        ('{"status": 404}', '{"status": 503}', False),
        ("got status 404 from the server", "got status 503 from the server", False),
        ("child killed by signal 9", "child killed by signal 11", False),
        ("tile 7 of /a/7.png: HTTP 404", "tile 80 of /a/80.png: HTTP 404", True),
        ("error: 12 frames are missing", "error: 13 frames are missing", True),
        ("bad value on line 404 after 1.5 s", "bad value on line 503 after 12.25 s", True),
        ("error: 0.25", "error: 1.5", True),
    ],
)
def test_only_a_number_that_is_a_code_tells_failures_apart(one, other, are_alike):
    def key(line):
        return failure_key(
            Mock(state=State.FAILED, reason="ExitCode", exit_code=1, node="a", item=None, last_line=line)
        )

    assert (key(one) == key(other)) == are_alike


def test_jobs_that_tie_are_in_the_order_of_their_ids_on_every_page(rig):
    rig.put(*(job(name, desiredState="Held") for name in "abcde"))
    for sort, ids in (("priority", [1, 2, 3, 4, 5]), ("-owner", [5, 4, 3, 2, 1]), ("started", [1, 2, 3, 4, 5])):
        pages = [rig.store.job_page("", "", "", sort, offset, 2).jobs for offset in (0, 2, 4)]
        assert [record.id for page in pages for record in page] == ids


def test_a_requeue_of_one_cause_leaves_the_others_failed(rig):
    rig.put(node("a"), node("b"))
    rig.put(job("j", task(sweep="1-6"), autoExclude=False))
    rig.drain(failing=["a", "b"])
    nodes = {label: row["node"] for label, row in rig.subtasks().items()}
    rig.do("Requeue", "j/t/1", alike=True)
    assert sorted(rig.drain()) == [f"j/{label}" for label in nodes if nodes[label] == nodes["t/1"]]
    assert [cause[2] for cause in failures(rig)[0]] == [*{"a", "b"} - {nodes["t/1"]}]
    rig.do("Requeue", "j")
    rig.do("Hold", "j")
    assert rig.do("Requeue", "j/t/1", alike=True).is_unchanged
    assert rig.state()[1] == "Held"
    with pytest.raises(UserError, match="needs one sub-task"):
        rig.do("Requeue", "j/t", alike=True)


def test_a_reply_says_whether_there_was_anything_to_do(rig):
    rig.put(job("held", desiredState="Held"), job("canceled", desiredState="Held"), job("running"))
    assert not rig.do("Cancel", "canceled").is_unchanged
    assert rig.do("Cancel", "canceled").is_unchanged
    assert rig.do("Resume", "running").is_unchanged
    assert rig.do("Requeue", "running").is_unchanged
    assert rig.do("Resume", "canceled", only_if_held=True).messages == ["canceled: is Canceled, not held"]
    assert rig.do("Requeue", "held", keep_hold=True).messages == ["held: nothing to queue again; it stays held"]
    assert rig.state("held") == ("Queued", "Held")
    reply = rig.do("Requeue", "held")
    assert (reply.is_unchanged, reply.messages) == (False, ["held: nothing to queue again; its hold is released"])
    assert rig.running == ["running/t", "held/t"]


@pytest.mark.parametrize("text", ["+100", "-5", " + 100"])
def test_a_new_priority_is_not_a_step(text):
    with pytest.raises(UserError, match="cannot be changed by"):
        parse_new_priority(text)
    assert parse_new_priority("Normal+100") == 2100


def test_a_stopping_sub_task_says_when_it_is_killed(rig):
    rig.put(cluster(taskCancelGracePeriod="40s"))
    rig.put(job("j"))
    rig.do("Cancel", "j/t")
    asked_at = rig.now.wall
    rig.advance(5)
    rig.restart()
    assert rig.subtasks()["t"]["message"] == "is stopping"
    assert rig.store.live_attempts(1)[0].kill_at == asked_at + 40
    rig.let_stops_happen()
    assert rig.subtasks()["t"]["killAt"] is None


def test_an_item_is_followed_through_its_lanes_and_regions(rig):
    lanes = [{"sample": sample, "lane": lane} for sample in ("Öland", "b") for lane in "12"]
    rig.put(
        job(
            "j",
            task("align", sweep={"values": lanes, "key": ["sample", "lane"]}),
            task(
                "merge",
                sweep={"values": [{"sample": "Öland", "n": 1}, {"sample": "b", "n": 2}], "key": "sample"},
                dependsOn=[{"task": "align", "each": True}],
            ),
            task("frames", sweep="10-12"),
            task("huge", sweep={"matrix": {axis: list(range(1, 3001)) for axis in "xy"}}),
            desiredState="Held",
        )
    )
    first_lane = ("align", 1, "sample=Öland, lane=1")
    assert chain(rig, "oland") == [first_lane, ("align", 2, "sample=Öland, lane=2"), ("merge", 1, "Öland")]
    assert chain(rig, "sample=Öland, lane=1") == [first_lane, ("merge", 1, "Öland")]
    for typed in ("lane=1 sample=oland", "Sample = Öland;LANE = 1", "sample: oland, lane: 1", "oland,1", "Öland / 1"):
        assert chain(rig, typed) == [first_lane, ("merge", 1, "Öland")], typed
    assert chain(rig, "sample=oland") == chain(rig, "oland")
    assert chain(rig, "y=12,x=2999") == chain(rig, "2999 12") == chain(rig, "x=2999, y=12")
    assert [chain(rig, typed) for typed in ("oland 3", "lane=1 lane=2", "oland,1,1", "(", "", "lane=")] == [[]] * 6
    assert chain(rig, "11") == [("frames", 11, None)]
    assert chain(rig, "x=2999, y=12") == [("huge", 2998 * 3000 + 12, "x=2999, y=12")]
    assert chain(rig, "5000") == [("huge", 5000, "x=2, y=2000")]
    assert chain(rig, "nothing") == []
    assert chain(rig, " ".join(f"{axis}={value}" for axis in "xy" for value in range(1, 3001))) == []


def test_a_revision_is_compared_with_the_one_before_in_its_manifest_and_its_sheets(rig):
    rig.put_sheet("id,dose\na,1\nb,2\n")
    rig.put(job("j", task(command="old", sweep={"file": "s.csv", "key": "id"})))
    rig.put(job("j", task(command="new", sweep={"file": "s.csv", "key": "id"})))
    rig.put_sheet("id,dose\nb,2\na,9\n")
    record = find_job(rig.store, "j")

    def changes(revision):
        diffs = diffs_of(rig.store, record, revision)
        return {diff.title: [(kind, text.strip()) for kind, text in diff.lines if kind != "same"] for diff in diffs}

    assert changes(2) == {"Manifest": [("removed", "command: old"), ("added", "command: new")]}
    assert changes(3) == {"s.csv": [("removed", "a, 1"), ("added", "a, 9")]}


def test_a_change_to_thousands_of_repeated_lines_is_listed_without_aligning_them(rig):
    words = [f"v{number % 110}" for number in range(6000)]
    rig.put(job("j", task(command=words), desiredState="Held"))
    rig.put(job("j", task(command=[one for word in words for one in (word, "new")]), desiredState="Held"))
    (diff,) = diffs_of(rig.store, find_job(rig.store, "j"), 2)
    assert ({line.text.strip() for line in diff.lines[:-1]}, diff.lines[-1].text) == (
        {"- new"},
        "5,800 more lines were added.",
    )


def test_the_timeline_puts_attempts_that_overlap_in_lanes_of_their_own(rig):
    rig.put(job("j", task(sweep="1-3")))
    rig.advance(10)
    rig.fail("j/t/1")
    rig.advance(5)
    rig.end("j/t/3")
    rig.advance(45)
    (one,) = timeline_of(rig.store, tasks_of(rig), rig.now.wall).nodes
    assert sorted([timed.attempt.subtask for timed in lane] for lane in one.lanes) == [[1, 3], [2]]
    assert (one.attempts, one.failed, one.longest.attempt.subtask, one.longest.duration) == (3, 1, 2, 60)


def test_a_waiting_job_names_those_in_its_way_and_why_it_has_no_estimate(rig):
    rig.put(job("busy", task(cores=2)))
    rig.put(job("ahead"))
    rig.put(job("j"))
    rig.put(job("child", dependsOn="j"))
    explanation = rig.explain()
    assert [(other["name"], other["role"]) for other in explanation["inTheWay"]] == [
        ("busy", "holds nodes that it could use"),
        ("ahead", "is ahead in the queue"),
    ]
    assert "needs a runTime" in explanation["whyNoEstimate"]
    assert rig.explain("child")["inTheWay"] == [{"id": 3, "name": "j", "role": "must finish first"}]
