"""Links between sweeps that are known by different fields: which are allowed, and which sub-tasks they tie."""

import random
from itertools import product

import pytest

from orchestrator.model.number_sets import Numbers
from orchestrator.model.records import grouping as grouping_module
from orchestrator.model.records.grouping import Grouping
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.pairing import Pairing
from orchestrator.model.records.pairing_checks import unpaired_items, unpaired_keys
from orchestrator.model.records.shared_fields import shared_fields
from orchestrator.model.spec.sweeps import MatrixSweep, TableSweep, ValuesSweep
from tests.support.manifests import job, read, task

LANES = {"file": "s.csv", "key": ["sample_id", "lane"]}
THOUSAND = [str(number) for number in range(1000)]


def matrix(**axes):
    return {"matrix": axes}


def samples(*names, field="Sample ID"):
    return {"values": [{field: name} for name in names], "key": field}


@pytest.mark.parametrize(
    ("parent", "child", "said"),
    [
        (LANES, samples("b"), None),
        (LANES, matrix(sampleId=["a", "b"], region=["x", "y"]), None),
        (samples("a", "b"), LANES, None),
        ({"file": "s.csv"}, samples("a"), None),
        (matrix(s=["a"], lane=["1", "2"]), matrix(region=["x"], S=["a"]), None),
        (LANES, samples("a", "c"), 'no item with {"Sample ID":"c"}'),
        (LANES, matrix(lane=["1", "2"], sample_id=["a", "b"]), 'no item with {"lane":"2","sample_id":"b"}'),
        (LANES, samples("a", field="name"), "known by [name] and that task's by [sample_id, lane]"),
        (LANES, {"values": ["a"]}, "known by their plain values"),
        (matrix(m=["1"]), matrix(n=["1"]), "share no field"),
        ({"file": "s.csv"}, matrix(sample_id=["a"]), "give each sheet or list a key"),
        (samples("1"), matrix(sample_id=["1"], m=THOUSAND, n=THOUSAND, o=["1", "2"]), "the limit is 1,000,000"),
    ],
)
def test_which_sweeps_can_be_linked(parent, child, said):
    document = job("j", task("a", sweep=parent), task("b", sweep=child, dependsOn=[{"task": "a", "each": True}]))
    found = read(document, s_csv="Sample ID,lane\na,1\na,2\nb,1\n").diagnostics
    assert [said in f"{entry.message} {entry.help}" for entry in found] == [True] * bool(said), found


def random_sweep(chance, other):
    axes = [("s", chance.sample("abcdefghijkl", chance.randint(1, 12))), (other, chance.sample("123456789", 6))]
    chance.shuffle(axes)
    if chance.random() < 0.6:
        return MatrixSweep(axes)
    names = [name for name, _ in axes]
    rows = chance.sample([list(row) for row in product(*(values for _, values in axes))], 5)
    if chance.random() < 0.5:
        return TableSweep(names, rows, names)
    return ValuesSweep([dict(zip(names, row, strict=True)) for row in rows], names)


def random_history(chance, other):
    numbering = Numbering()
    for _ in range(chance.randint(1, 4)):
        sweep = random_sweep(chance, other)
        numbering, present = numbering.extended(sweep)
    return numbering, sweep, present


@pytest.mark.parametrize(("few", "per_lookup"), [(100, 1), (0, 1), (0, 10**6)])
def test_groups_agree_with_comparing_every_pair_after_any_edits(monkeypatch, few, per_lookup):
    monkeypatch.setattr(grouping_module, "_FEW_GROUPS", few)
    monkeypatch.setattr(grouping_module, "_ITEMS_PER_LOOKUP", per_lookup)
    monkeypatch.setattr("orchestrator.model.records.numbering._MOST_SEGMENTS", 3)
    for seed in range(40):
        chance = random.Random(seed)
        parent, sweep, present = random_history(chance, "lane")
        child, child_sweep, _ = random_history(chance, "region")
        grouping = Grouping(parent, child, sweep, shared_fields(sweep, child_sweep))
        items = [sweep.item_at(position) for position in range(sweep.size)]
        in_order = sorted(present.each(), key=lambda number: items.index(parent.item(number)))
        lanes = [(number, parent.item(number)["s"]) for number in in_order]
        regions = [(number, child.item(number)["s"]) for number in range(1, child.size + 1)]
        expected = {region: [lane for lane, theirs in lanes if theirs == sample] for region, sample in regions}
        assert {number: grouping.parents_in_order(number) for number in expected} == expected

        chosen = set(chance.sample(range(1, 100), 10))
        followers = [number for number, parents in expected.items() if chosen & set(parents)]
        assert list(grouping.children_of(Numbers.among(chosen)).each()) == followers
        leaders = {lane for number in chosen for lane in expected.get(number, ())}
        assert set(grouping.parents_of(Numbers.among(chosen)).each()) == leaders


def test_a_pair_of_whole_items_names_its_parent_only_while_that_is_in_the_sweep():
    before, after = ValuesSweep(["a", "b", "c"]), ValuesSweep(["c", "a"])
    parent, _ = Numbering.of(before).extended(after)
    for child, expected in [(parent, [[1], [], [3]]), (Numbering.of(ValuesSweep(["b", "c", "a"])), [[], [3], [1]])]:
        assert [Pairing(parent, child, after).parents_in_order(number) for number in (1, 2, 3)] == expected


@pytest.mark.parametrize("key", [[], ["s"], ["s", "lane"]])
def test_the_keys_of_a_sweep_without_items_can_be_checked(key):
    empty, full = ValuesSweep([], key), ValuesSweep([{"s": "a"}], ["s"])
    assert [unpaired_keys(empty, full), unpaired_keys(full, empty), unpaired_items(empty, full)] == [None] * 3
    assert "no item" in unpaired_items(full, empty).why
    assert "share no field" in unpaired_keys(ValuesSweep([], ["other"]), full).why
