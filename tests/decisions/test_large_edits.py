"""Edits that scatter a long sweep's sub-tasks: what they do, and that they leave few rows."""

import pytest

from orchestrator.model.targets import Target
from orchestrator.views.jobs import find_job
from orchestrator.views.subtasks import group_views, subtask_views
from orchestrator.views.tasks import select_tasks
from tests.support.manifests import job, task

FOLLOWS = [{"task": "a", "each": True}]


def chain(sweep, second=None, **spec):
    return job("j", task("a", sweep=sweep), task("b", sweep=second or sweep, dependsOn=FOLLOWS), **spec)


def grid(**sizes):
    return {"matrix": {axis: [str(value) for value in range(size)] for axis, size in sizes.items()}}


def groups(rig):
    tasks = select_tasks(rig.store, find_job(rig.store, "j"))
    return [(group.task, group.reason, group.indexes) for task in tasks for group in group_views(task)]


def item(rig, name, index):
    (task,) = select_tasks(rig.store, find_job(rig.store, "j"), Target("j", name, index))
    return next(subtask_views(rig.store, task)).item


def stored_rows(rig):
    query = "SELECT (SELECT count(*) FROM ranges) + sum(json_array_length(numbering, '$.segments')) FROM numberings"
    return rig.store.connection.execute(query).fetchone()[0]


@pytest.fixture
def rig(make_rig):
    return make_rig(cores=1)


def run(rig, count):
    ran = []
    for _ in range(count):
        ran += rig.running
        rig.end(ran[-1])
    return [label.removeprefix("j/") for label in ran]


def test_a_changed_step_keeps_successes_and_goes_on_after_a_restart(rig):
    rig.put(chain("1-1000000"))
    assert run(rig, 4) == ["a/1", "b/1", "a/2", "b/2"]
    (step,) = rig.put(chain("1-1000000:2"))
    assert step.message == "tasks changed; 1,000,000 sub-tasks removed"
    rig.restart()
    assert run(rig, 3) == ["a/3", "b/3", "a/5"]
    assert groups(rig)[:2] == [("a", "Succeeded", "1,3,5"), ("a", "WaitingForResources", "7,9,11,13,15,17,19,21,...")]
    assert [rig.store.status(1, 1, number).removed for number in (999_998, 999_999)] == [True, False]
    assert stored_rows(rig) < 200
    rig.put(chain("1-1000000"))
    assert (run(rig, 3), rig.status()["counts"]["finished"]) == (["b/5", "a/4", "b/4"], 10)
    assert stored_rows(rig) < 20


def test_a_value_added_to_the_last_axis_takes_the_next_indexes(rig):
    rig.put(chain(grid(x=1000, y=100, z=9), desiredState="Held"))
    (step,) = rig.put(chain(grid(x=1000, y=100, z=10), desiredState="Held"))
    assert step.message == "tasks changed; 200,000 sub-tasks added"
    assert [item(rig, "b", index) for index in (10, 900_002, 1_000_000)] == [
        {"x": "0", "y": "1", "z": "0"},
        {"x": "0", "y": "1", "z": "9"},
        {"x": "999", "y": "99", "z": "9"},
    ]
    assert stored_rows(rig) < 10


def test_followers_in_another_order_fail_and_recover_with_their_own_items(rig):
    rig.put(chain(grid(x=1000, y=100), grid(y=2, x=1000)))
    assert run(rig, 5) == ["a/1", "b/1", "a/2", "b/1001", "a/3"]
    rig.do("Cancel", "j/a")
    rig.let_stops_happen()
    assert groups(rig)[2:] == [("b", "Succeeded", "1,1001"), ("b", "DependencyFailed", "2-1000,1002-2000")]
    rig.do("Requeue", "j/a/102")
    assert rig.drain() == ["j/a/102", "j/b/1002"]


def test_a_matrix_that_becomes_a_list_and_a_matrix_again_keeps_its_indexes(rig):
    rig.put(job("j", task("a", sweep=grid(x=1000, y=1000)), desiredState="Held"))
    rig.put(job("j", task("a", sweep={"values": [{"y": "7", "x": "2"}, "plain"]}), desiredState="Held"))
    assert groups(rig) == [("a", "Held", "2008,1000001")]
    rig.put(job("j", task("a", sweep=grid(y=1000, x=1000)), desiredState="Held"))
    assert (groups(rig), item(rig, "a", 3)) == ([("a", "Held", "1-1000000")], {"x": "0", "y": "2"})


def test_scattered_corrections_run_only_their_own_chains_again(make_rig):
    def sheet(dose):
        return "id,dose\n" + "".join(f"s{row},{dose if row % 2 else 0}\n" for row in range(1, 81))

    rig, sweep = make_rig(), {"file": "s.csv", "key": "id"}
    rig.put_sheet(sheet(1))
    first, second = task("a", "a {{ item.dose }}", sweep=sweep), task("b", "b {{ item.id }}", sweep=sweep)
    rig.put(job("j", first, second | {"dependsOn": FOLLOWS}, onChange="Rerun"))
    rig.drain()
    rig.put_sheet(sheet(2))
    assert sorted(rig.drain()) == sorted(f"j/{name}/{row}" for name in "ab" for row in range(1, 81, 2))
