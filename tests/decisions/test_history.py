"""Revisions, what each attempt ran, and the events of edits."""

import pytest

from orchestrator.controller.api.reads import UsersReader
from orchestrator.core.engine.inputs import CheckoutsSeen
from orchestrator.model.checkouts import Checkout
from orchestrator.model.errors import NotFound, NotPermitted, UserError
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.commands import SubmittedManifest
from orchestrator.model.spec.specs import SHEETS
from orchestrator.model.targets import parse_target
from orchestrator.views.cluster import event_views
from orchestrator.views.details import job_details
from orchestrator.views.jobs import find_job
from orchestrator.views.revisions import manifest_at, revision_views
from tests.support.manifests import document_of, job, job_template, task
from tests.support.rig import ROOT

SHEET = {"file": "s.csv", "key": "id"}


class SlowCheckouts:
    """Knows nothing of a new commit until `answer` is called."""

    def __init__(self, rig):
        self.rig = rig
        self.known = None
        self.asked = set()
        rig.checkouts = self
        rig.restart()

    def current(self, place, paths):
        self.asked.add(place)
        return self.known

    def answer(self, commit):
        self.known = Checkout(commit)
        self.rig.core.handle(self.rig.now, CheckoutsSeen(dict.fromkeys(self.asked, self.known)))
        self.rig.exchange()


def described(rig, target):
    return job_details(rig.store, parse_target(target)).as_data()


def ran(rig, target, *keys):
    return [tuple(attempt[key] for key in keys) for attempt in described(rig, target)["attempts"]]


def causes(rig, name="j"):
    return [(one.revision, one.cause) for one in revision_views(rig.store, find_job(rig.store, name))]


def spec_at(rig, revision):
    return manifest_at(rig.store, find_job(rig.store, "j"), revision, with_sheets=True)["spec"]


def events(rig, reason):
    return [event for event in event_views(rig.store, 1, None, None) if event.reason == reason]


def changes_of(event):
    return [(change.field, change.old, change.new) for change in event.changes]


def stored_parts(rig):
    return [name for (name,) in rig.store.connection.execute("SELECT name FROM revision_parts ORDER BY 1")]


def test_each_attempt_shows_the_command_that_it_was_given(rig):
    fields = {"sweep": "5-5", "workDir": "out/*", "env": {"TRY": "{{ attempt }}"}}
    rig.put(job("j", task(command="old * {{ vars.a }}", **fields), vars={"a": "x y", "unread": "z"}))
    rig.fail("j/t/5")
    rig.put(job("j", task(command=["new", "{{ node.name }}"], **fields)))
    rig.restart()
    assert ran(rig, "j/t/5", "revision", "command", "values", "shell", "vars") == [
        (
            1,
            'old 5 "${ORCHESTRATOR_VALUE_1}"',
            {"ORCHESTRATOR_VALUE_1": "x y"},
            ["bash", "-e", "-o", "pipefail", "-c"],
            {"a": "x y"},
        ),
        (2, ["new", "node"], {}, None, {}),
    ]
    assert ran(rig, "j/t/5", "folder", "env", "item") == [
        ("/jobs/out/5", {"TRY": "1"}, 5),
        ("/jobs/out/5", {"TRY": "2"}, 5),
    ]


def test_a_corrected_or_removed_row_still_shows_what_ran(rig):
    rig.put_sheet("id,dose\na,1\nb,2\n")
    rig.put(job("j", task(command="give {{ item.dose }}", sweep=SHEET)))
    rig.drain()
    rig.put_sheet("id,dose\na,9\n")
    assert ran(rig, "j/t/1", "command", "item") == [("give 1", {"id": "a", "dose": "1"})]
    assert rig.subtasks()["t/1"]["item"] == {"id": "a", "dose": "1"}
    assert ran(rig, "j/t/2", "command") == [("give 2",)]
    assert [(group["indexes"], group["state"]) for group in described(rig, "j")["removedTasks"]] == [("2", "Finished")]
    with pytest.raises(NotFound):
        described(rig, "j/t/3")


def test_a_removed_row_whose_result_is_forgotten_does_not_show_as_queued(rig):
    rig.put_sheet("id\na\nb\n")
    rig.put(job("j", task("first"), task(sweep=SHEET, dependsOn="first")))
    rig.drain()
    rig.put_sheet("id\na\n")
    rig.do("Rerun", "j/first")
    (group,) = described(rig, "j")["removedTasks"]
    assert (group["indexes"], group["state"], group["reason"]) == ("2", "Canceled", "Removed")


def test_an_ended_run_shows_the_manifest_with_which_it_ended_until_it_runs_again(rig):
    rig.put(job("j", task(command="old"), task("gone", "bye")))
    rig.drain()
    rig.put(job("j", task(command="newer")))
    rig.put(job("j", task(command="newest")))
    assert rig.spec()["tasks"] == [task(command="old"), task("gone", "bye")]
    assert (rig.status()["revision"], rig.status()["latestRevision"]) == (1, 3)
    assert ran(rig, "j/gone", "command") == [("bye",)]
    rig.do("Rerun", "j", outdated=True)
    rig.drain()
    assert (rig.spec()["tasks"], rig.status()["revision"]) == ([task(command="newest")], 3)


def test_last_nights_run_keeps_its_manifest_and_time_and_the_next_has_the_edit(rig):
    schedule = {"cron": "0 2 * * *", "timezone": "UTC"}
    rig.put(job("j", task(command="old {{ job.scheduledTime }}"), schedule=schedule))
    rig.advance(3 * 3600)
    rig.drain()
    rig.put(job("j", task(command="new {{ job.scheduledTime }}"), schedule=schedule))
    rig.advance(24 * 3600)
    assert described(rig, "1")["spec"]["tasks"][0]["command"] == "old {{ job.scheduledTime }}"
    assert ran(rig, "1/t", "command") == [("old 2027-01-01T02:00:00+00:00",)]
    assert ran(rig, "2/t", "command") == [("new 2027-01-02T02:00:00+00:00",)]
    assert causes(rig) == [(1, "schedule")]


def test_edits_make_revisions_and_holds_do_not(rig):
    rig.put(job_template("default", defaults={"project": "p"}))
    rig.put(job())
    rig.do("Hold", "j")
    rig.do("Modify", "j", {"priority": "Highest"})
    rig.do("Modify", "j", progress=5)
    rig.do("Resume", "j")
    rig.run(job("j", task(command="other")))
    assert causes(rig)[:4] == [(1, "file j.yaml"), (2, "filters and template"), (3, "user ada"), (4, "user ada")]
    assert spec_at(rig, 1) == {"tasks": [task()]}
    assert spec_at(rig, 3) == {"tasks": [task()], "project": "p", "priority": "Highest"}
    assert spec_at(rig, 4)["tasks"] == [task(command="other")]


def test_a_waiting_release_shows_the_definition_with_which_it_ran(rig):
    rig.put(job("j", task(), task("tidy", "old", type="NodeRelease")))
    rig.put(job("j", task(), task("tidy", "new", type="NodeRelease")))
    rig.drain()
    assert ran(rig, "j/tidy/1", "revision", "command") == [(2, "new")]


def test_nothing_starts_or_leaves_until_the_commit_is_known(rig):
    checkouts = SlowCheckouts(rig)
    rig.put(job("j", task(), task("prep", type="NodePrep"), task("tidy", type="NodeRelease")))
    assert rig.running == []
    checkouts.answer("one")
    checkouts.known = None
    assert rig.drain() == ["j/prep/1"]
    checkouts.answer("two")
    checkouts.known = None
    rig.put(job("j", task(), task("prep", type="NodePrep"), task("tidy", "new", type="NodeRelease")))
    assert rig.drain() == ["j/t"]
    checkouts.answer("three")
    rig.drain()
    found = [ran(rig, f"j/{label}", "commit", "command") for label in ("prep/1", "t", "tidy/1")]
    assert found == [[("one", "true")], [("two", "true")], [("three", "new")]]
    assert [one.commit for one in revision_views(rig.store, find_job(rig.store, "j"))] == ["one", "three"]


def test_each_scheduled_run_records_its_own_commit(rig):
    checkouts = SlowCheckouts(rig)
    rig.put(job(schedule={"cron": "0 2 * * *", "timezone": "UTC"}))
    for commit in ("one", "two"):
        checkouts.known = None
        rig.advance(24 * 3600)
        checkouts.answer(commit)
        rig.drain()
    assert [rig.status(run)["commit"] for run in (1, 2)] == ["one", "two"]
    assert [ran(rig, f"{run}/t", "commit") for run in (1, 2)] == [[("one",)], [("two",)]]


def test_a_revision_stores_only_what_it_changed(rig):
    rig.put_sheet("id\na\n")
    rig.put(job("j", task(sweep=SHEET), task("u")))
    rig.put(job("j", task(sweep=SHEET), task("u", "other")))
    assert stored_parts(rig) == ["job", "sheet s.csv", "task 0", "task 1", "task 1"]
    rig.put_sheet("id\na\nb\n")
    assert [spec_at(rig, number)[SHEETS]["s.csv"]["rows"] for number in (2, 3)] == [[["a"]], [["a"], ["b"]]]


def test_a_draft_has_no_revision_until_it_is_submitted(rig):
    rig.command(commands.Submit([SubmittedManifest(document_of(job()), ROOT)], is_draft=True))
    rig.do("AddTask", "j", task("u"))
    assert causes(rig) == []
    rig.do("SubmitDraft", "j")
    rig.do("AddTask", "j", task("v"))
    assert [[one["name"] for one in spec_at(rig, number)["tasks"]] for number in (1, 2)] == [
        ["t", "u"],
        ["t", "u", "v"],
    ]
    assert stored_parts(rig) == ["job", "job", "task 0", "task 1", "task 2"]


def test_purging_removes_revisions_and_later_work_is_recorded_again(rig):
    rig.put(job("j", task(command="old")))
    rig.put(job("j", task(command="new")))
    rig.drain()
    rig.store.purge(rig.now.wall + 1)
    assert (causes(rig), stored_parts(rig)) == ([], [])
    rig.do("Rerun", "j/t")
    assert ran(rig, "j/t", "revision", "command") == [(2, "new")]
    assert causes(rig) == [(2, None)]


def test_a_new_run_has_none_of_the_last_ones_stop_messages(rig):
    sweep = {"values": list("abcd")}
    rig.put(job("j", task(sweep=sweep), run="1"))
    rig.do("Cancel", "j/t/4", message="of the first run")
    rig.put(job("j", task(sweep=sweep), run="2"))
    assert [stored.record.stop_messages for stored in rig.store.tasks(2)] == [[]]


@pytest.mark.parametrize("padding", ["", "x" * 400], ids=["whole", "cut"])
def test_the_message_about_a_task_that_is_added_or_removed_has_no_value_of_its_env(rig, padding):
    for added in ([], [task("u", env={"KEY": f"secret{padding}"})], []):
        rig.put(job("j", task(), *added))
    assert [event.message.rpartition("(")[2] for event in events(rig, "Updated")] == [
        "tasks.u added)",
        "tasks.u removed)",
    ]


def test_an_edits_event_says_what_changed(rig):
    rig.put_sheet("id\na\nb\n")
    rig.put(job("j", task(command="old", sweep=SHEET), env={"KEY": "one"}))
    rig.sheets["s.csv"] = "id\na\nc\nd\n"
    rig.put(job("j", task(command="new", sweep=SHEET), env={"KEY": "secret"}))
    (event,) = events(rig, "Updated")
    assert changes_of(event) == [
        ("tasks.t.command", "old", "new"),
        ("env.KEY", "one", "secret"),
        ("sheets.s.csv", "2 rows", "3 rows; the first to differ is row 2"),
    ]
    assert 'tasks.t.command: "old" -> "new"' in event.message
    assert "secret" not in event.message
    rig.do("Modify", "j", {"priority": "Highest"})
    assert changes_of(events(rig, "Modify")[0]) == [("priority", None, "Highest")]


def test_the_event_of_a_large_edit_is_small(rig):
    rig.put(job())
    rig.put(job("j", task(), *(task(f"t{number}", "x" * 1000) for number in range(30))))
    changes = changes_of(events(rig, "Updated")[0])
    assert (len(changes), len(changes[0][2]), changes[-1]) == (21, 300, ("...", None, "10 more changes"))


def test_each_refused_edit_leaves_one_event(rig):
    rig.put(job())
    for text in ("kind: [", "kind: Job"):
        rig.files["j.yaml"] = text
        rig.scan()
        rig.restart()
    rig.put(job(template="missing"))
    rig.restart()
    with pytest.raises(UserError):
        rig.do("Modify", "j", tasks=[task()])
    with pytest.raises(UserError):
        rig.run(job(template="absent"))
    with pytest.raises(NotPermitted):
        rig.do("Modify", "j", {"priority": "Lowest"}, user="bob")
    refused = events(rig, "EditRefused")
    assert [event.cause for event in refused] == ["file j.yaml"] * 3 + ["user ada"] * 2
    assert [event.message for event in refused[2:]] == [
        'the template "missing" does not exist',
        'j already has a task "t"',
        'j: the template "absent" does not exist',
    ]
    assert causes(rig) == [(1, "file j.yaml")]


def test_another_user_sees_no_revision_and_no_change(rig):
    rig.put(job())
    rig.put(job("j", task(command="secret")))
    reader = UsersReader("bob", rig.store)
    record = find_job(reader, "j")
    assert (record.revision, event_views(reader, 1, None, None)) == (0, [])
    with pytest.raises(NotPermitted):
        revision_views(reader, record)
    with pytest.raises(NotPermitted):
        manifest_at(reader, record, 1)
