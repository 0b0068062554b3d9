"""Numberings and pairings, which work in bulk, against a reference that takes one item at a time."""

import random

import msgspec
import pytest

from orchestrator.model.number_sets import Numbers
from orchestrator.model.records import numbering as numbering_module
from orchestrator.model.records import pairing as pairing_module
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.pairing import Pairing
from orchestrator.model.records.picks import Picks, packed_picks
from orchestrator.model.spec.sweeps import (
    ListedSweep,
    MatrixSweep,
    RangeSweep,
    TableSweep,
    ValuesSweep,
    differing_fields,
    folded,
    item_key,
)

SEEDS = range(150)


def items_of(sweep):
    return [sweep.item_at(position) for position in range(sweep.size)]


def known_by(sweep, item):
    key = getattr(sweep, "key", [])
    if isinstance(sweep, TableSweep) and isinstance(item, dict):
        # A field stands for the column of its very name or, if the item has no such field, for one that folds alike.
        columns = {folded(name): name for name in sweep.columns if name not in item}
        item = {columns.get(folded(name), name): cell for name, cell in item.items() if cell != ""}
    return item_key([item.get(name) for name in key] if key and isinstance(item, dict) else item)


class Reference:
    def __init__(self):
        self.items, self.ages, self.edits = [], [], 0

    def numbers_in(self, sweep):
        """For each of its items, a number or None."""
        order = sorted(range(len(self.items)), key=lambda at: (self.ages[at], -at))
        known = {known_by(sweep, self.items[at]): at + 1 for at in order}
        return [known.get(known_by(sweep, item)) for item in items_of(sweep)]

    def extend(self, sweep):
        """Returns the sweep's numbers, and by field those whose items it corrects."""
        self.edits += 1
        numbers, corrections = self.numbers_in(sweep), {}
        if is_listed := isinstance(sweep, ListedSweep):
            self.ages = [0] * len(self.items)
        for at, item in enumerate(items_of(sweep)):
            if numbers[at] is None:
                self.items.append(item)
                self.ages.append(self.edits)
                numbers[at] = len(self.items)
            elif is_listed:
                for field in differing_fields(self.items[numbers[at] - 1], item) if sweep.key else ():
                    corrections.setdefault(field, set()).add(numbers[at])
                self.items[numbers[at] - 1], self.ages[numbers[at] - 1] = item, self.edits
        return sorted(numbers), corrections


def some(chance, choices, most=99):
    chosen = chance.sample(list(choices), chance.randint(1, min(len(choices), most)))
    return sorted(chosen) if chance.random() < 0.6 else chosen


def a_range(chance):
    start = chance.randrange(30)
    return RangeSweep(start, start + chance.randrange(120), chance.choice([1, 1, 2, 2, 3, 4, 6, 7, 50]))


def a_matrix(chance):
    names = chance.choice([*["abc"] * 8, "ab", "abcd", "Abc", "aAb"])
    names = chance.sample(names, len(names)) if chance.random() < 0.4 else names
    return MatrixSweep([(name, some(chance, ["", "1", "2", "3"])) for name in names])


def a_list(chance):
    columns = chance.choice([*["abc"] * 4, "cab", "ab", "Abc", "abcd"])
    key = some(chance, columns, 2) if chance.random() < 0.5 else []
    rows = {}
    for _ in range(chance.randint(1, 20)):
        row = {name: chance.choice(["1", "2", "3"] + [""] * (name not in key)) for name in columns}
        rows[tuple(row[name] for name in key or columns)] = row
    if chance.random() < 0.1:
        return ValuesSweep(some(chance, "123"))
    if chance.random() < 0.5:
        return ValuesSweep(list(rows.values()), key)
    return TableSweep(list(columns), [list(row.values()) for row in rows.values()], key)


def any_form(chance):
    return chance.choice([a_matrix, a_list])(chance)


def a_long_matrix(chance):
    return MatrixSweep([(name, [str(n) for n in chance.sample(range(20), 18)]) for name in chance.sample("abc", 3)])


def reloaded(numbering):
    return msgspec.json.decode(msgspec.json.encode(numbering), type=Numbering)


def edited(sweeps, numbering=None, reference=None):
    """Checks each edit on the way."""
    numbering, reference = numbering or Numbering(), reference or Reference()
    for sweep in sweeps:
        corrections = numbering.matching(sweep).corrections
        numbering, numbers = numbering.extended(sweep)
        numbering = reloaded(numbering)
        found = list(numbers.each()), {field: set(some.each()) for field, some in corrections.items()}
        assert found == reference.extend(sweep)
        assert [numbering.item(number) for number in range(1, numbering.size + 1)] == reference.items
    return numbering, reference


@pytest.fixture(params=[1, 32], autouse=True)
def most_segments(request, monkeypatch):
    """Small sweeps are picked from only if the limit is lowered."""
    monkeypatch.setattr(numbering_module, "_MOST_SEGMENTS", request.param)


@pytest.mark.parametrize("make", [a_matrix, a_list, any_form])
def test_items_keep_their_numbers_through_any_edits(make):
    for chance in map(random.Random, SEEDS):
        edited([make(chance) for _ in range(7)])


def test_long_matrices_keep_their_numbers():
    chance = random.Random(1)
    edited([*(a_long_matrix(chance) for _ in range(3)), a_list(chance), a_long_matrix(chance)])


def test_indexes_of_ranges_lead_to_their_numbers_and_back():
    for chance in map(random.Random, SEEDS):
        numbering, reference = edited([a_range(chance) for _ in range(6)])
        numbers = {index: number for number, index in enumerate(reference.items, 1)}
        assert [numbering.number(index) for index in range(160)] == [numbers.get(index) for index in range(160)]
        first, last = sorted(chance.choices(range(1, numbering.size + 1), k=2))
        indexes = [index for part in numbering.index_ranges(first, last) for index in part]
        assert indexes == reference.items[first - 1 : last]


@pytest.mark.parametrize("items_per_lookup", [1, 10**6], ids=["one by one", "in bulk"])
@pytest.mark.parametrize("make", [a_range, a_matrix, any_form])
def test_sub_tasks_with_the_same_item_are_paired(make, items_per_lookup, monkeypatch):
    monkeypatch.setattr(pairing_module, "_ITEMS_PER_LOOKUP", items_per_lookup)
    for chance in map(random.Random, SEEDS[:60]):
        sweep = make(chance)
        parent, parents = edited([make(chance), make(chance), sweep])
        child, children = edited([make(chance), sweep, make(chance)])
        pairs = [pair for pair in zip(parents.numbers_in(sweep), children.numbers_in(sweep), strict=True) if all(pair)]
        pairing = Pairing(parent, child, sweep)
        chosen = some(chance, range(1, parent.size + 1))
        assert list(pairing.children_of(Numbers.among(chosen)).each()) == sorted(c for p, c in pairs if p in chosen)
        chosen = some(chance, range(1, child.size + 1))
        assert list(pairing.parents_of(Numbers.among(chosen)).each()) == sorted(p for p, c in pairs if c in chosen)


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_picks_that_span_several_blocks(share):
    chance, size = random.Random(share), 13_000
    picked = [position for position in range(size) if chance.random() < share]
    picks = Picks(packed_picks(Numbers.among([position + 1 for position in picked]).flags(size)), size)
    ranks = {position: rank for rank, position in enumerate(picked)}
    assert [picks.position(rank) for rank in range(picks.count)] == picked
    assert [picks.rank(position) for position in range(size)] == [ranks.get(position) for position in range(size)]
    assert [n for low, high in picks.spans(1, picks.count - 2) for n in range(low, high + 1)] == picked[1:-1]
    flags = b"1" * 4096 + b"0" * 4096 + bytes(chance.choices(b"01", k=size - 8192))
    assert picks.squeeze(flags) == bytes(flags[position] for position in picked)
    assert picks.spread(picks.squeeze(flags)) == bytes(flags[n] if n in ranks else ord("0") for n in range(size))


def test_a_numbering_of_the_first_format_goes_on():
    """As that release stored it, after a value had been added to the last axis."""
    stored = """{"sweeps": [{"type": "matrix", "axes": [["a", ["1", "2"]], ["b", ["1"]]]},
                            {"type": "matrix", "axes": [["a", ["1", "2"]], ["b", ["1", "2"]]]}],
                 "segments": [[1, 2, 0, 0], [3, 1, 1, 1], [4, 1, 1, 3]]}"""
    numbering, reference = msgspec.json.decode(stored, type=Numbering), Reference()
    for sweep in numbering.sweeps:
        reference.extend(sweep)
    later = [MatrixSweep([("b", ["2", "3"]), ("a", ["1", "2"])]), ValuesSweep([{"a": "2", "b": "2"}])]
    assert edited([*later, numbering.sweeps[1]], numbering, reference)[0].size == 6
