"""Tasks that read `tasks.NAME.items` or `tasks.NAME.outputs`: what they are given, and when that outdates them."""

import pytest

from orchestrator.core.execution import standing_results
from tests.support.manifests import job, task

ROWS = "id,note\nS01,x\nS02,y\n"


def pipeline(merge_command, output="out/{{ item.id }}", **spec):
    mapping = task("map", "make {{ item.id }}", sweep={"file": "s.csv", "key": "id"}, outputs=[output])
    return job("j", mapping, task("merge", merge_command, dependsOn=["map"]), onChange="Rerun", **spec)


def given_to(rig, label):
    held = rig.held(label)
    (parent,) = (held.definition.lists | held.grant.lists).values()
    return list(zip(parent.indexes, [",".join(item.values()) for item in parent.items], strict=True))


@pytest.mark.parametrize("name", ["items", "outputs"])
@pytest.mark.parametrize(
    ("rows", "given"),
    [
        ("id,note\nS01,x\n", [(1, "S01,x")]),
        ("id,note\nS02,y\nS01,x\n", [(2, "S02,y"), (1, "S01,x")]),
    ],
)
def test_a_merge_runs_again_when_a_row_is_removed_or_moved(rig, name, rows, given):
    rig.put_sheet(ROWS)
    rig.put(pipeline(f"cat {{{{ tasks.map.{name} }}}}"))
    rig.drain()
    rig.restart()
    rig.put_sheet(rows)
    assert rig.running == ["j/merge"]
    assert given_to(rig, "j/merge") == given


def test_a_merge_that_names_no_list_is_left_alone(rig):
    rig.put_sheet(ROWS)
    rig.put(pipeline("cat out/*"))
    rig.drain()
    rig.put_sheet("id,note\nS01,x\n")
    assert rig.drain() == []


def test_a_merge_that_is_running_when_a_row_is_removed_runs_again_afterwards(rig):
    rig.put_sheet(ROWS)
    rig.put(pipeline("cat {{ tasks.map.outputs }}"))
    rig.end("j/map/1")
    rig.end("j/map/2")
    rig.put_sheet("id,note\nS01,x\n")
    assert rig.drain() == ["j/merge", "j/merge"]


@pytest.mark.parametrize(
    ("name", "output", "ran"),
    [("items", "{{ item.note }}", []), ("outputs", "{{ item.id }}", []), ("outputs", "{{ item.note }}", ["j/merge"])],
)
def test_a_corrected_cell_counts_only_if_it_shows_in_the_list(rig, name, output, ran):
    rig.put_sheet(ROWS)
    rig.put(pipeline(f"cat {{{{ tasks.map.{name} }}}}", output))
    rig.drain()
    rig.put_sheet("id,note\nS01,x\nS02,z\n")
    assert rig.drain() == ran


@pytest.mark.parametrize(("changed", "ran"), [({"unused": "2"}, []), ({"to": "new"}, ["j/merge"])])
def test_a_variable_counts_only_if_it_moves_an_output(rig, changed, ran):
    rig.put_sheet(ROWS)
    for places in ({}, changed):
        rig.drain()
        variables = {"places": {"to": "out", "unused": "1"} | places}
        rig.put(pipeline("cat {{ tasks.map.outputs }}", "{{ vars.places.to }}/{{ item.id }}", vars=variables))
    assert rig.drain() == ran


def test_with_each_a_sample_gets_its_own_lanes_and_is_outdated_by_those_alone(rig):
    rig.put_sheet("sample,lane\na,1\nb,1\na,2\n")
    lanes = task("lanes", sweep={"file": "s.csv", "key": ["sample", "lane"]})
    samples = {"values": [{"sample": "a"}, {"sample": "b"}], "key": "sample"}
    merge = task("merge", "cat {{ tasks.lanes.items }}", sweep=samples, dependsOn=[{"task": "lanes", "each": True}])
    rig.put(job("j", lanes, merge, onChange="Rerun"))
    for number in (1, 2, 3):
        rig.end(f"j/lanes/{number}")
    assert given_to(rig, "j/merge/1") == [(1, "a,1"), (3, "a,2")]
    rig.drain()
    rig.put_sheet("sample,lane\nb,1\na,2\n")
    assert rig.running == ["j/merge/1"]
    assert given_to(rig, "j/merge/1") == [(3, "a,2")]


@pytest.mark.parametrize(("meanwhile", "ran"), [(ROWS, []), ("id,note\nS01,x\n", ["j/merge"])])
@pytest.mark.parametrize("away", ["the task", "its use of the list"])
def test_a_merge_that_comes_back_is_outdated_if_its_list_has_changed_meanwhile(rig, away, meanwhile, ran):
    whole = pipeline("cat {{ tasks.map.outputs }}")
    without = pipeline("true", desiredState="Held")
    del without["spec"]["onChange"]
    if away == "the task":
        without["spec"]["tasks"].pop()
    rig.put_sheet(ROWS)
    rig.put(whole)
    rig.drain()
    rig.put(without)
    rig.put_sheet(meanwhile)
    rig.restart()
    rig.put(whole)
    assert rig.drain() == ran


def by_sample(lanes, versions):
    rows = {"values": [dict(zip(["sample", "lane"], lane, strict=True)) for lane in lanes], "key": ["sample", "lane"]}
    samples = {"values": [{"sample": name} for name in sorted({lane[0] for lane in lanes})], "key": "sample"}
    return job(
        "j",
        task("lanes", sweep=rows, outputs=["{{ item.sample }}{{ item.lane }}.{{ vars.v[item.sample] }}"]),
        task("merge", "cat {{ tasks.lanes.outputs }}", sweep=samples, dependsOn=[{"task": "lanes", "each": True}]),
        vars={"v": dict(zip("abc", versions, strict=True))},
        onChange="Rerun",
    )


@pytest.mark.parametrize(("versions", "ran"), [("121", ["j/merge/2"]), ("112", [])])
def test_only_the_merge_whose_paths_change_is_outdated(rig, versions, ran):
    rig.put(by_sample(["a1", "b1"], "111"))
    rig.drain()
    rig.put(by_sample(["a1", "b1"], versions))
    assert rig.drain() == ran


@pytest.mark.parametrize(("back", "ran"), [(["b1", "b2"], []), (["b1"], ["j/merge/2"])])
def test_a_sample_that_comes_back_is_merged_again_only_if_its_lanes_differ(rig, back, ran):
    for lanes in (["a1", "b1", "b2"], ["a1"], ["a1", *back]):
        rig.drain()
        rig.put(by_sample(lanes, "111"))
    assert rig.drain() == ran


def test_in_a_long_sweep_a_moved_output_is_noticed_without_rendering(rig, monkeypatch):
    monkeypatch.setattr(standing_results, "MOST_RENDERED", 1)
    rig.put(by_sample(["a1", "a2", "b1"], "111"))
    rig.drain()
    rig.put(by_sample(["a1", "b1"], "111"))
    assert rig.drain() == ["j/merge/1"]
    rig.put(by_sample(["a1", "b1"], "121"))
    assert "j/merge/2" in rig.drain()
