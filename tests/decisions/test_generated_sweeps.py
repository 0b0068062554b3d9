"""Sweeps over a sheet that a task of the same job writes."""

import pytest

from tests.support.manifests import job, task

ROWS = "id,size\na,1\nb,2\n"
FROM_SPLIT = {"file": "chunks.csv", "from": "split", "key": "id"}


def pipeline(split=None, **spec):
    work = task("work", "use {{ item.size }}", sweep=FROM_SPLIT)
    return job("j", task("split", **split or {}), work, task("merge", dependsOn=["work"]), **spec)


@pytest.fixture
def rig(rig):
    rig.sheets["chunks.csv"] = ROWS
    return rig


def test_the_sweep_runs_between_its_writer_and_its_merge(rig):
    rig.put(pipeline())
    assert rig.running == ["j/split"]
    rig.end("j/split")
    assert [held.grant.item for held in rig.processes] == [{"id": "a", "size": "1"}, {"id": "b", "size": "2"}]
    assert rig.drain() == ["j/work/1", "j/work/2", "j/merge"]
    assert rig.state() == ("Finished", "Succeeded")


def test_the_items_survive_a_restart_an_edit_and_a_change_to_the_file(rig):
    rig.put(pipeline())
    rig.end("j/split")
    rig.sheets["chunks.csv"] = "id\nother\n"
    rig.restart()
    rig.put(pipeline(priority="Highest"))
    assert rig.drain() == ["j/work/1", "j/work/2", "j/merge"]


@pytest.mark.parametrize("empty", ["", "id,size\n", "\ufeff\r\n"])
def test_no_items_is_a_success(rig, empty):
    rig.sheets["chunks.csv"] = empty
    rig.put(pipeline())
    assert rig.running == ["j/split"]
    assert rig.drain() == ["j/split", "j/merge"]
    assert rig.state() == ("Finished", "Succeeded")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("id,size\na,1\na,2\n", 'chunks.csv:3: {"id":"a"} is in the sweep twice, first on line 2 [duplicate-item]'),
        ("id,sise\na,1\n", 'chunks.csv:1: there is no column "size", which work uses'),
        ("name,size\na,1\n", 'the items have no field "id"'),
        ('id,size\n"a,1\n', "chunks.csv:2: a quote in this row is not closed"),
    ],
)
def test_a_bad_sheet_fails_its_writer_and_a_requeue_mends_that(rig, text, said):
    rig.sheets["chunks.csv"] = text
    rig.put(pipeline())
    rig.drain()
    assert rig.outcomes() == {"split": ("Failed", "InvalidSheet"), "merge": ("Failed", "DependencyFailed")}
    assert said in rig.subtasks()["split"]["message"]
    rig.sheets["chunks.csv"] = ROWS
    rig.do("Requeue", "j")
    assert rig.drain() == ["j/split", "j/work/1", "j/work/2", "j/merge"]


@pytest.mark.parametrize(
    ("again", "ran"),
    [("id,size\nc,3\nb,2\n", ["j/work/2", "j/work/3"]), ("id,size\n", [])],
)
@pytest.mark.parametrize("target", ["j/split", "j"])
def test_a_new_list_is_an_edit_in_which_items_keep_their_indexes(rig, target, again, ran):
    rig.put(pipeline())
    rig.drain()
    rig.sheets["chunks.csv"] = again
    rig.do("Rerun", target)
    assert rig.drain() == ["j/split", *ran, "j/merge"]
    assert (rig.state(), rig.conditions()) == (("Finished", "Succeeded"), [])
    rig.sheets["chunks.csv"] = "id,size\na,1\n"
    rig.do("Rerun", target)
    assert rig.drain() == ["j/split", "j/work/1", "j/merge"]


def test_a_merge_runs_again_after_the_writer_although_the_sweep_is_empty(rig):
    rig.sheets["chunks.csv"] = ""
    rig.put(pipeline())
    rig.drain()
    rig.do("Rerun", "j/split")
    assert rig.running == ["j/split"]
    assert rig.drain() == ["j/split", "j/merge"]


def test_two_sweeps_over_the_sheet_follow_each_other_item_by_item(rig):
    second = task("second", sweep=FROM_SPLIT, dependsOn=[{"task": "first", "each": True}])
    rig.put(job("j", task("split"), task("first", sweep=FROM_SPLIT), second))
    rig.end("j/split")
    rig.end("j/first/2")
    assert rig.running == ["j/first/1", "j/second/2"]


def test_a_sheet_that_comes_after_the_job_has_failed_does_not_revive_it(rig):
    document = pipeline(failOnTaskFailure=True)
    document["spec"]["tasks"].append(task("other"))
    rig.put(document)
    rig.fail("j/other")
    rig.end("j/split")
    assert (rig.running, rig.state()) == ([], ("Failed", "TaskFailed"))


def test_a_sweep_over_a_file_that_was_never_read_needs_its_writer_to_run_again(rig):
    rig.put(job("j", task("split")))
    rig.drain()
    rig.put(pipeline())
    assert rig.faults() == ["split finished before any task named chunks.csv, so that file was not read"]
    rig.put(pipeline({"run": "2"}))
    assert rig.drain() == ["j/split", "j/work/1", "j/work/2", "j/merge"]


def test_a_writer_that_is_already_running_is_not_run_again_unasked(rig):
    rig.put(job("j", task("split")))
    rig.put(pipeline())
    assert rig.faults() == ["split started before any task named chunks.csv, so that file will not be read"]
    assert rig.drain() == ["j/split"]


def test_rows_are_not_used_again_once_their_writer_has_run_without_being_read(rig):
    rig.put(pipeline())
    rig.drain()
    rig.put(job("j", task("split", run="2")))
    rig.drain()
    rig.put(pipeline({"run": "2"}))
    assert rig.faults() == ["split finished before any task named chunks.csv, so that file was not read"]


def test_a_key_that_the_saved_sheet_does_not_suit_is_refused(rig):
    rig.sheets["chunks.csv"] = "id,size\na,1\nb,1\n"
    rig.put(pipeline())
    rig.drain()
    rig.put(job("j", task("split"), task("work", sweep=FROM_SPLIT | {"key": "size"})))
    (fault,) = rig.faults()
    assert fault.startswith("the sheet that split wrote does not suit this edit") and "in the sweep twice" in fault


def samples_after_lanes(*samples):
    lanes = task("lanes", sweep=FROM_SPLIT | {"key": ["id", "size"]})
    merge = task("merge", sweep={"matrix": {"id": list(samples)}}, dependsOn=[{"task": "lanes", "each": True}])
    return job("j", task("split"), lanes, merge)


@pytest.mark.parametrize("rows", ["id,size\na,1\n", "id,size\n"])
def test_a_sheet_that_leaves_an_item_with_nothing_to_follow_fails_its_writer(rig, rows):
    rig.sheets["chunks.csv"] = rows
    rig.put(samples_after_lanes("a", "b"))
    assert rig.drain() == ["j/split"]
    assert rig.state() == ("Failed", "TaskFailed")
    assert 'merge cannot follow "lanes" item by item' in rig.subtasks()["split"]["message"]


def test_an_edit_that_adds_an_item_with_nothing_to_follow_is_refused(rig):
    rig.put(samples_after_lanes("a", "b"))
    rig.drain()
    rig.put(samples_after_lanes("a", "b", "c"))
    assert rig.faults() == ['merge cannot follow "lanes" item by item: that task has no item with {"id":"c"}']


def test_an_edit_may_use_another_of_the_saved_columns_in_its_own_spelling_but_not_one_that_is_missing(rig):
    def using(column):
        return job("j", task("split"), task("work", f"use {{{{ item.{column} }}}}", sweep=FROM_SPLIT), onChange="Rerun")

    rig.sheets["chunks.csv"] = "id,Dose Mg\na,5\n"
    rig.put(using("id"))
    rig.drain()
    rig.put(using("dose_mg"))
    assert rig.held("j/work/1").grant.item == {"id": "a", "dose_mg": "5"}
    rig.put(using("dose"))
    (fault,) = rig.faults()
    assert 'there is no column "dose"' in fault
