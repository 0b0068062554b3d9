"""Targets that name ranges of indexes, and items."""

import msgspec
import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.targets import Target, parse_target
from orchestrator.views.details import job_details
from orchestrator.views.items import named_subtasks
from orchestrator.views.jobs import find_job
from orchestrator.views.subtasks import subtask_views
from orchestrator.views.tasks import select_tasks
from tests.support.manifests import job, task

SHOT = job(
    "j",
    task("t", sweep="-2-2,10-16x2"),
    task("chunks", "render {{ chunk.frames }}", sweep={"frames": "1-20,30", "chunk": 8}),
    task("values", sweep={"values": ["a", "b", "c", "007"]}),
)
SAMPLES = job(
    "j",
    task("map", sweep={"matrix": {"sample": ["S1", "S2"], "lane": ["1", "2"]}}),
    task("call", sweep={"file": "s.csv", "key": "sample"}, dependsOn={"task": "map", "each": True}),
    task("report"),
)


def selected(rig, target):
    tasks = select_tasks(rig.store, find_job(rig.store, "j"), target)
    return " ".join(f"{view.task}/{view.index}" for one in tasks for view in subtask_views(rig.store, one))


def canceled(rig):
    return " ".join(label for label, (state, _) in rig.outcomes().items() if state == "Canceled")


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (parse_target("j/t/-2"), "t/-2"),
        (parse_target("j/t/-1-0,11-14,16"), "t/-1 t/0 t/12 t/14 t/16"),
        (parse_target("j/t/14-999999999999999"), "t/14 t/16"),
        (parse_target("j/chunks/12"), "chunks/9"),
        (parse_target("j/chunks/2-3,25-40"), "chunks/1 chunks/17"),
        (parse_target("j/values/2-9x2"), "values/2 values/4"),
        (Target("j", item="10"), "t/10 chunks/9"),
        (Target("j", item="9-16"), "chunks/9"),
        (Target("j", item="007"), "values/4"),
        (Target("j", "values", item="b"), "values/2"),
    ],
    ids=str,
)
def test_reading_and_commands_select_the_same(rig, target, expected):
    rig.put(SHOT)
    assert selected(rig, target) == expected
    rig.command(commands.Cancel(target))
    rig.drain()
    assert canceled(rig) == expected
    rig.command(commands.Requeue(target))
    assert " ".join(label.removeprefix("j/") for label in rig.drain()) == expected


@pytest.mark.parametrize(
    ("target", "said"),
    [
        (parse_target("j/t/1-2,11"), "t has no index 11"),
        (parse_target("j/t/3-9"), "t has no index in 3-9"),
        (parse_target("j/chunks/21"), "chunks has no index 21"),
        (Target("j", item="z"), 'j has no item "z"'),
        (Target("j", "values", item="2"), 'j/values has no item "2"'),
    ],
    ids=str,
)
def test_what_is_not_there_is_named_and_nothing_changes(rig, target, said):
    rig.put(SHOT)
    with pytest.raises(UserError, match=said):
        selected(rig, target)
    with pytest.raises(UserError, match=said):
        rig.command(commands.Cancel(target))
    rig.drain()
    assert rig.state() == ("Finished", "Succeeded")


def test_the_dashboards_box_finds_a_negative_frame_and_any_frame_of_a_chunk(rig):
    rig.put(SHOT)
    tasks = select_tasks(rig.store, find_job(rig.store, "j"))
    assert [one.label(one.first_number) for one in named_subtasks(tasks, "-2")] == ["t/-2"]
    assert [one.label_and_key(one.first_number) for one in named_subtasks(tasks, "30")] == ["chunks/17 (17-20,30)"]


@pytest.fixture
def samples(rig):
    rig.put_sheet("sample,kind\nS1,tumour\nS2,normal\n")
    rig.put(SAMPLES)
    return rig


def test_an_item_of_a_whole_job_is_canceled_requeued_and_rerun_in_every_task(samples):
    item = Target("j", item="S2")
    assert samples.command(commands.Cancel(item)).messages == ["j: 3 sub-tasks of the item S2 canceled by ada"]
    assert sorted(samples.drain()) == ["j/call/1", "j/map/1", "j/map/2", "j/report"]
    samples.command(commands.Requeue(item))
    assert samples.drain() == ["j/map/3", "j/map/4", "j/call/2"]
    assert samples.command(commands.Rerun(item)).job_ids == [1]
    assert samples.drain() == ["j/map/3", "j/map/4", "j/call/2"]
    assert selected(samples, Target("j", item="lane=1")) == "map/1 map/3"


def test_a_command_for_whole_jobs_refuses_an_item(samples):
    with pytest.raises(UserError, match="takes a whole job"):
        samples.command(commands.Hold(Target("j", item="S2")))


def test_a_value_of_two_fields_must_be_spelled_out(rig):
    rig.put(job("j", task(sweep={"matrix": {"x": ["1", "2"], "y": ["1", "3"]}})))
    with pytest.raises(UserError) as caught:
        selected(rig, Target("j", item="1"))
    assert caught.value.remedy == "name the item as x=1 or y=1"


def test_an_item_of_a_sheet_with_options_or_with_columns_that_are_spelled_alike(rig):
    rig.put_sheet("sample,reads,% reads\nS1,1,2\nS2,2,1\n")
    part = task("part", sweep={"file": "s.csv", "where": "item.sample == 'S2'", "order": "Preview"})
    rig.put(job("j", task(sweep={"file": "s.csv"}), part))
    assert selected(rig, Target("j", item="S2")) == "t/2 part/1"
    assert selected(rig, Target("j", item="% reads=2")) == "t/1"


def test_summaries_and_events_name_the_item(samples):
    samples.drain(failing=["j/call/2"])
    details = job_details(samples.store, Target("j"))
    assert [group.items for group in details.tasks if group.state == "Failed"] == ["S2"]
    assert [failure.key for failure in details.failures] == ["S2"]
    assert any(event.message.startswith("call/2 (S2) ") for event in details.events)


def test_an_earlier_controller_is_sent_no_key_that_it_does_not_know():
    assert msgspec.json.encode(Target("j", "t", 1)) == b'{"job":"j","task":"t","index":1}'
