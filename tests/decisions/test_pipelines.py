"""Sample sheets, and dependencies item by item."""

import pytest

from orchestrator.model.errors import UserError
from tests.support.manifests import job, task

SHEET = {"file": "s.csv", "key": "id"}


def each(name):
    return [{"task": name, "each": True}]


def pipeline(sweep=SHEET, **spec):
    is_sheet = isinstance(sweep, dict) and "file" in sweep
    return job(
        "j",
        task("trim", "trim {{ item.reads }}" if is_sheet else "trim", sweep=sweep),
        task("align", "align {{ item.id }}" if is_sheet else "align", sweep=sweep, dependsOn=each("trim")),
        task("call", "call {{ item.id }}" if is_sheet else "call", sweep=sweep, dependsOn=each("align")),
        task("merge", dependsOn="call"),
        **spec,
    )


def sheet(*rows):
    return "id,reads,note\n" + "".join(f"{row}{',' * (2 - row.count(','))}\n" for row in rows)


def chain(index):
    return [f"j/{stage}/{index}" for stage in ("trim", "align", "call")]


@pytest.fixture
def rig(make_rig):
    rig = make_rig(cores=1)
    rig.put_sheet(sheet("a,1", "b,2", "c,3"))
    return rig


def test_one_bad_sample_in_300_blocks_only_itself_and_its_correction_runs_only_its_chain(rig):
    rows = [f"s{number},{number}" for number in range(1, 301)]
    rig.put_sheet(sheet(*rows))
    rig.put(pipeline())
    rig.drain(failing=["j/trim/117"])
    assert rig.status()["counts"] == {"queued": 0, "running": 0, "finished": 3 * 299, "failed": 4, "canceled": 0}
    assert rig.outcomes()["call/117"] == rig.outcomes()["merge"] == ("Failed", "DependencyFailed")

    rows[116] = "s117,mended"
    rig.put_sheet(sheet(*rows))
    assert rig.held("j/trim/117").grant.item == {"id": "s117", "reads": "mended", "note": ""}
    assert rig.drain() == [*chain(117), "j/merge"]

    before = {label: view["item"] for label, view in rig.subtasks().items()}
    rig.put_sheet(sheet(*rows[:5], "new,0", *rows[5:]))
    assert rig.drain() == chain(301)
    assert {label: view["item"] for label, view in rig.subtasks().items() if label in before} == before
    assert (rig.state(), rig.conditions()) == (("Finished", "Succeeded"), ["Outdated"])


def test_an_item_moves_on_before_the_next_begins(rig):
    rig.put(pipeline())
    assert rig.outcomes()["align/1"] == ("Queued", "WaitingForDependency")
    rig.end("j/trim/1")
    rig.restart()
    assert rig.drain() == [*chain(1)[1:], *chain(2), *chain(3), "j/merge"]


def test_a_corrected_row_outdates_only_the_tasks_that_read_it_and_then_its_chain(rig):
    rig.put(pipeline())
    rig.drain()
    rig.put_sheet(sheet("c,3", "a,1,a remark", "b,2"))
    assert (rig.running, rig.conditions()) == ([], [])
    rig.put_sheet(sheet("a,1", "b,9", "c,3"))
    assert (rig.running, rig.conditions()) == ([], ["Outdated"])
    rig.do("Rerun", "j", outdated=True)
    assert (rig.drain(), rig.conditions()) == ([*chain(2), "j/merge"], [])


def test_on_change_rerun_follows_the_chain(rig):
    rig.put(pipeline(onChange="Rerun"))
    rig.drain()
    rig.put_sheet(sheet("a,1", "b,9", "c,3"))
    assert rig.drain() == [*chain(2), "j/merge"]
    rig.put_sheet(sheet("d,4", "a,1", "b,9", "c,3"))
    assert rig.drain() == [*chain(4), "j/merge"]


@pytest.mark.parametrize(("fails", "conditions"), [(True, []), (False, ["Outdated"])])
def test_a_row_corrected_while_it_runs_counts_as_having_ended_first(rig, fails, conditions):
    rig.put(pipeline())
    rig.put_sheet(sheet("a,9", "b,2", "c,3"))
    rig.fail("j/trim/1") if fails else rig.end("j/trim/1")
    assert ("j/trim/1" in rig.drain(), rig.state()[0], rig.conditions()) == (fails, "Finished", conditions)


def test_without_a_key_a_changed_row_is_a_new_item_but_a_resaved_sheet_changes_nothing(rig):
    rig.put(pipeline({"file": "s.csv"}))
    rig.drain()
    rig.put_sheet("Reads;NOTE;ID;added\r\n3;;c;\r\n1;;a;\r\n2;;b;\r\n")
    assert (rig.running, rig.conditions()) == ([], [])
    rig.put_sheet(sheet("a,1", "b,9", "c,3"))
    assert (rig.drain(), "trim/2" in rig.subtasks()) == (chain(4), False)
    rig.put(pipeline())  # of the two items that b has been, the present one keeps its place
    assert (rig.running, "trim/4" in rig.subtasks()) == ([], True)


def test_a_broken_sheet_keeps_the_last_good_one_across_a_restart(rig):
    rig.put(pipeline())
    rig.sheets["s.csv"] = 'id,reads,note\na,1,\nb,"2'
    rig.restart()
    assert rig.conditions() == ["ManifestInvalid"]
    assert len(rig.drain()) == 10


def test_a_removed_row_is_stopped_and_keeps_its_index_and_successes_for_its_return(rig):
    rig.put(pipeline())
    rig.end("j/trim/1")
    rig.put_sheet(sheet("b,2", "c,3"))
    assert rig.drain() == [*chain(2), *chain(3), "j/merge"]
    rig.put_sheet(sheet("b,2", "c,3", "a,1"))
    assert rig.drain() == chain(1)[1:]


def test_items_are_paired_by_value_where_their_numbers_differ(rig):
    first = task("a", sweep={"values": ["x", "y", "z"]})
    rig.put(job("j", first, task("b", sweep={"values": ["z", "x"]}, dependsOn=each("a"))))
    assert rig.drain(failing=["j/a/1"]) == ["j/a/1", "j/a/2", "j/a/3", "j/b/1"]
    rig.do("Requeue", "j/a/1")
    assert rig.drain() == ["j/a/1", "j/b/2"]


def test_an_item_with_two_predecessors_waits_for_both_and_for_a_whole_task(make_rig):
    rig = make_rig(cores=8)
    last = task("c", sweep="2-2", dependsOn=[*each("a"), *each("b"), "setup"])
    rig.put(job("j", task("setup"), task("a", sweep="1-2"), task("b", sweep="2-3"), last))
    for label in ("j/a/2", "j/setup", "j/b/2"):
        assert "j/c/2" not in rig.running
        rig.end(label)
    assert rig.running == ["j/a/1", "j/b/3", "j/c/2"]


def test_commands_on_one_item_follow_its_chain(rig):
    rig.put(pipeline())
    rig.do("Cancel", "j/trim/3")
    rig.drain()
    with pytest.raises(UserError, match=r"call/3 \(c\) depends on a task that did not succeed"):
        rig.do("Requeue", "j/call/3")
    rig.do("Requeue", "j/trim/3")
    assert rig.drain() == [*chain(3), "j/merge"]
    rig.do("Rerun", "j/align/2")
    assert rig.drain() == [*chain(2)[1:], "j/merge"]


def test_a_follower_that_ran_despite_a_failure_is_outdated_by_the_success(rig):
    rig.put(pipeline(failDependentTasks=False))
    assert len(rig.drain(failing=["j/trim/2"])) == 10
    rig.do("Requeue", "j")
    rig.drain()
    rig.do("Rerun", "j", outdated=True)
    assert rig.drain() == [*chain(2)[1:], "j/merge"]


def test_failures_for_a_dependency_do_not_count_towards_fail_job_after(rig):
    rig.put(job("j", task("a", sweep="1-3"), task("b", sweep="1-3", dependsOn=each("a"), failJobAfter=2)))
    assert rig.drain(failing=["j/a/1", "j/b/2"])[-1] == "j/b/3"


def test_a_million_items_in_three_stages_are_a_few_ranges(rig):
    rig.put(pipeline("1-1000000"))
    for _ in range(30):
        rig.end(rig.running[0])
    assert rig.running == ["j/trim/11"]
    assert rig.store.connection.execute("SELECT count(*) FROM ranges").fetchone() == (8,)


def test_an_added_task_cannot_read_a_sheet(rig):
    rig.put(pipeline())
    with pytest.raises(UserError, match="cannot read a sheet"):
        rig.do("Modify", "j", tasks=[task("more", sweep=SHEET)])


def test_an_administrators_edit_does_not_read_a_users_sheet_with_other_rights(rig):
    rig.put(pipeline())
    rig.owners["j.yaml"] = "root"
    rig.put_sheet(sheet("secret,1"))
    assert rig.faults() == ["the job belongs to ada, but its sheet would be read with the rights of root"]
    rig.put(pipeline(owner="ada"))
    assert rig.faults() == []


def test_a_row_that_comes_back_catches_up_with_what_ran_while_it_was_away(rig):
    document = pipeline(onChange="Rerun")
    for later in document["spec"]["tasks"][1:3]:
        later["sweep"] = SHEET | {"file": "t.csv"}
    rig.put_sheet("id\na\nb\n", "t.csv")
    rig.put(document)
    rig.drain()
    rig.put_sheet("id\na\n", "t.csv")
    rig.put_sheet(sheet("a,1", "b,20", "c,3"))
    assert rig.drain() == ["j/trim/2"]
    rig.put_sheet("id\na\nb\n", "t.csv")
    assert rig.drain() == [*chain(2)[1:], "j/merge"]


def test_a_merge_that_ran_without_a_finished_row_is_outdated_by_its_return(rig):
    rig.put(pipeline(onChange="Rerun"))
    rig.drain()
    rig.put_sheet(sheet("a,10", "c,3"))
    assert rig.drain() == [*chain(1), "j/merge"]
    rig.put_sheet(sheet("a,10", "b,2", "c,3"))
    assert rig.drain() == ["j/merge"]
