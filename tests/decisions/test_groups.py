"""Dependencies with `each` between tasks whose keys overlap: lanes to samples, and samples to regions."""

import random
from contextlib import suppress

import pytest
from msgspec.structs import replace

from orchestrator.core.state.task import Link, Task
from orchestrator.core.state.upstream import GroupTally, Upstream
from orchestrator.model.errors import UserError
from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.grouping import Grouping
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.shared_fields import shared_fields
from orchestrator.model.records.subtasks import SubTasks, SubtaskStatus
from orchestrator.model.spec.specs import task_spec
from orchestrator.model.spec.sweeps import MatrixSweep, ValuesSweep
from orchestrator.model.states import Reason, State
from tests.support.manifests import job, task

LANES = {"file": "s.csv", "key": ["sample", "lane"]}
SAMPLES = {"values": [{"sample": "a"}, {"sample": "b"}], "key": "sample"}
REGIONS = {"matrix": {"region": ["x", "y"], "sample": ["a", "b"]}}
SAMPLE_A = ["j/sample/1", "j/region/1", "j/region/3"]
SAMPLE_B = ["j/sample/2", "j/region/2", "j/region/4"]
BLOCKED = ("Failed", "DependencyFailed")


def each(*names):
    return [{"task": name, "each": True} for name in names]


def pipeline(*more, **spec):
    return job(
        "j",
        task("lane", sweep=LANES),
        task("sample", sweep=SAMPLES, dependsOn=each("lane")),
        task("region", sweep=REGIONS, dependsOn=each("sample")),
        *more,
        **spec,
    )


def sheet(*lanes):
    return "Sample,Lane\n" + "".join(f"{sample},{lane}\n" for sample, lane in lanes)


def labels(rig, outcome):
    return {f"j/{label}" for label, found in rig.outcomes().items() if found == outcome}


@pytest.fixture
def rig(make_rig):
    rig = make_rig(cores=1)
    rig.put_sheet(sheet("a1", "b1", "a2", "b2"))
    return rig


def test_a_sample_starts_after_its_own_lanes_across_a_restart(rig):
    rig.put(pipeline())
    rig.end("j/lane/1")
    rig.restart()
    assert rig.drain() == ["j/lane/2", "j/lane/3", *SAMPLE_A, "j/lane/4", *SAMPLE_B]


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_failed_lane_blocks_only_its_sample_until_it_is_requeued_or_removed(rig, is_removed):
    rig.put(pipeline())
    rig.drain(failing=["j/lane/1"])
    assert labels(rig, BLOCKED) == set(SAMPLE_A)
    with pytest.raises(UserError, match="did not succeed"):
        rig.do("Requeue", "j/sample/1")
    if is_removed:
        rig.put_sheet(sheet("b1", "a2", "b2"))
    else:
        rig.do("Requeue", "j/lane/1")
        rig.end("j/lane/1")
    assert (rig.drain(), rig.state()) == (SAMPLE_A, ("Finished", "Succeeded"))


def test_a_rerun_reaches_only_its_own_sample(rig):
    rig.put(pipeline())
    rig.drain()
    rig.do("Rerun", "j/lane/4")
    assert rig.drain() == ["j/lane/4", *SAMPLE_B]


def test_an_added_lane_outdates_only_its_sample(rig):
    rig.put(pipeline())
    rig.drain()
    rig.put_sheet(sheet("b3", "a1", "b1", "a2", "b2"))
    assert (rig.drain(), rig.conditions()) == (["j/lane/5"], ["Outdated"])
    rig.do("Rerun", "j", outdated=True)
    assert (rig.drain(), rig.conditions()) == (SAMPLE_B, [])


def test_a_finished_lane_that_comes_back_outdates_its_sample(rig):
    rig.put(pipeline(onChange="Rerun"))
    rig.drain()
    rig.put_sheet(sheet("a1", "b1", "a2"))
    assert rig.drain() == []
    rig.put_sheet(sheet("a1", "b1", "a2", "b2"))
    assert rig.drain() == SAMPLE_B


def test_a_sample_that_comes_back_with_its_lanes_does_not_run_again(rig):
    def put(*names):
        lanes = task("lane", sweep={"matrix": {"sample": list(names), "lane": ["1", "2"]}})
        rig.put(job("j", lanes, task("sample", sweep={"matrix": {"sample": list(names)}}, dependsOn=each("lane"))))
        return len(rig.drain()), rig.conditions()

    assert [put("a", "b"), put("a"), put("a", "b")] == [(6, []), (0, []), (0, [])]


def test_a_link_names_the_present_parents_in_the_order_of_their_sweep(rig):
    rig.put(pipeline())
    rig.put_sheet(sheet("b3", "a1", "b2", "a2"))
    (link,) = rig.world.jobs[1].work_tasks["sample"].leaders
    assert [link.parent_numbers(1), link.parent_numbers(2)] == [[1, 3], [5, 4]]


def test_a_sample_that_is_running_when_a_lane_is_added_runs_again(make_rig):
    rig = make_rig(cores=3)
    rig.put_sheet(sheet("a1", "b1"))
    rig.put(pipeline(onChange="Rerun"))
    rig.end("j/lane/1")
    rig.put_sheet(sheet("a1", "b1", "a2"))
    rig.end("j/lane/3")
    assert (rig.drain().count("j/sample/1"), rig.conditions()) == (2, [])


@pytest.mark.parametrize("key", [[], ["sample"], ["sample", "lane"]])
def test_either_side_of_a_link_may_have_no_items(key):
    def task_over(sweep, numbering):
        spec = task_spec(task(sweep="1-1"), {})
        subtasks = SubTasks()
        subtasks.grow(numbering.size, SubtaskStatus())
        return Task(None, numbering, subtasks, replace(spec, sweep=sweep))

    sweep = ValuesSweep([{"sample": "a"}], ["sample"])
    full = task_over(sweep, Numbering.of(sweep))
    empty = task_over(ValuesSweep([], key), Numbering())
    for link in (Link(empty, full), Link(full, empty), Link(empty, empty)):
        assert not link.take_affected(link.parent.numbers, True)
        assert not any(link.held_up(link.child.numbers, True).values())
    assert Link(empty, full).parent_numbers(1) == []


def test_the_end_of_one_lane_in_100000_reads_no_other_and_wakes_nothing(monkeypatch):
    lanes = MatrixSweep([("sample", ["a"]), ("lane", [str(number) for number in range(100_000)])])
    samples = MatrixSweep([("sample", ["a"])])
    grouping = Grouping(Numbering.of(lanes), Numbering.of(samples), lanes, shared_fields(lanes, samples))
    subtasks = SubTasks([(1, lanes.size, SubtaskStatus())])
    tally = GroupTally(grouping, subtasks, fails_dependents=True)
    tally.take_affected()
    read = []
    grouped = subtasks.grouped
    monkeypatch.setattr(subtasks, "grouped", lambda numbers, key: read.append(len(numbers)) or grouped(numbers, key))

    def finish(first, last):
        subtasks.update(first, last, lambda _: SubtaskStatus(State.FINISHED, Reason.SUCCEEDED))
        tally.note_changed(Numbers.between(first, last))
        return list(tally.take_affected().each()), list(tally.held_up(Numbers(1, 1)))

    assert (finish(7, 7), read) == (([], [Upstream.OPEN]), [1])
    assert finish(1, lanes.size) == ([1], [])


PARENTS = {"sample": ["lane"], "region": ["sample"], "direct": ["lane"], "both": ["lane", "region"]}


def check_against_every_pair(rig, fails_dependents, started):
    """Each sub-task that has not run waits, or is blocked, as all its predecessors say; none starts before them."""
    views = rig.subtasks()
    items = {label: {name.lower(): value for name, value in view["item"].items()} for label, view in views.items()}
    for label, view in views.items():
        item = items[label]
        states = {
            views[other]["state"]
            for other, theirs in items.items()
            if other.partition("/")[0] in PARENTS.get(label.partition("/")[0], ())
            and all(item[field] == theirs[field] for field in item.keys() & theirs.keys())
        }
        is_blocked = fails_dependents and bool(states & {"Failed", "Canceled"})
        is_open = bool(states & {"Queued", "Running"})
        if f"j/{label}" in started:
            assert not is_blocked and not is_open, label
        elif view["state"] == "Queued":
            assert (is_blocked, is_open) == (False, view["reason"] == "WaitingForDependency"), label
        elif view["reason"] == "DependencyFailed":
            assert is_blocked, label


@pytest.mark.parametrize("seed", range(8))
def test_random_results_commands_edits_and_restarts_agree_with_comparing_every_pair(make_rig, seed):
    chance = random.Random(seed)
    rig = make_rig(cores=2)
    fails_dependents = seed % 4 > 0

    def edit_lanes():
        lanes = [sample + lane for sample in "ab" for lane in chance.sample("1234", chance.randint(1, 3))]
        rig.put_sheet(sheet(*chance.sample(lanes, len(lanes))))

    edit_lanes()
    direct = task("direct", sweep=REGIONS, dependsOn=each("lane"))
    both = task("both", sweep=SAMPLES, dependsOn=each("lane", "region"))
    rig.put(pipeline(direct, both, failDependentTasks=fails_dependents, onChange=chance.choice(["Keep", "Rerun"])))
    for _ in range(60):
        before = len(rig.starts)
        action = chance.choices(["end", "fail", "edit", "restart", "command"], [12, 2, 2, 1, 4])[0]
        if action == "edit":
            edit_lanes()
        elif action == "restart":
            rig.restart()
        elif action == "command" or not rig.running:
            with suppress(UserError):
                rig.do(chance.choice(["Requeue", "Rerun", "Cancel"]), f"j/{chance.choice(list(rig.subtasks()))}")
        else:
            getattr(rig, action)(chance.choice(rig.running))
        check_against_every_pair(rig, fails_dependents, {held.label for held in rig.starts[before:]})
        rig.let_stops_happen()
    rig.do("Requeue", "j")
    rig.drain()
    assert rig.state() == ("Finished", "Succeeded")
    rig.check_invariants()
