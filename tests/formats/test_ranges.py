"""Ranges and numberings against plain lists and dictionaries."""

import random
from collections import Counter
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model.number_sets import Numbers
from orchestrator.model.records import subtasks as subtasks_module
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.subtasks import StatusRange, SubTasks, SubtaskStatus
from orchestrator.model.spec.sweeps import MatrixSweep, RangeSweep, ValuesSweep, item_key
from orchestrator.model.states import Reason, State
from orchestrator.views.status_ranges import StatusRanges

SIZE = 20
MARKS = [
    SubtaskStatus(),
    SubtaskStatus(attempts=1),
    SubtaskStatus(removed=True),
    SubtaskStatus(State.FINISHED, Reason.SUCCEEDED, command_hash="a"),
]
numbers = st.integers(1, SIZE)
letters = st.lists(st.sampled_from("abcde"), min_size=1, unique=True)
range_sweeps = st.builds(lambda a, n, step: RangeSweep(a, a + n, step), st.integers(0, 9), numbers, st.integers(1, 3))
item_sweeps = st.one_of(
    letters.map(ValuesSweep),
    letters.map(lambda found: ValuesSweep([{"y": letter, "x": "a"} for letter in found])),
    st.builds(
        lambda x, y, order: MatrixSweep([("x", x), ("y", y)][::order]), letters, letters, st.sampled_from([1, -1])
    ),
)


@given(st.lists(st.tuples(numbers, numbers, st.sampled_from(MARKS), st.booleans()), max_size=30))
def test_runs_match_a_list_and_so_do_their_saved_rows(changes):
    subtasks, expected, rows = SubTasks(), [SubtaskStatus()] * SIZE, {}
    subtasks.grow(SIZE, SubtaskStatus())
    for a, b, status, save in [*changes, (1, 1, SubtaskStatus(), True)]:
        first, last = sorted((a, b))
        subtasks.update(first, last, lambda _, status=status: status)
        expected[first - 1 : last] = [status] * (last - first + 1)
        assert [subtasks[number] for number in range(1, SIZE + 1)] == expected
        assert +subtasks.counts == Counter(status.state for status in expected if not status.removed)
        ready = [number for number, status in enumerate(expected, 1) if status.ready]
        assert subtasks.ready.get("", 0) == len(ready)
        assert not ready or subtasks.next_ready("")[0] == ready[0]
        if save:
            for run in subtasks.take_unsaved():
                rows = {start: row for start, row in rows.items() if not run[0] <= start <= run[1]} | {run[0]: run}
            assert [rows[start] for start in sorted(rows)] == list(subtasks.ranges())
            assert len(rows) == 1 + sum(x != y for x, y in pairwise(expected))


def one_by_one(runs):
    return [(number, status) for first, last, status in runs for number in range(first, last + 1)]


@pytest.mark.parametrize("seed", range(40))
def test_scattered_changes_match_a_list_in_memory_on_disk_and_in_views(seed, monkeypatch):
    monkeypatch.setattr(subtasks_module, "PAGE", 16)
    monkeypatch.setattr(subtasks_module, "MOST_RANGES", 6)
    chance = random.Random(seed)
    subtasks, expected, rows = SubTasks(), {}, {}
    for _ in range(60):
        if len(expected) < 70:
            subtasks.grow(len(expected) + chance.randint(1, 30), status := chance.choice(MARKS))
            expected |= dict.fromkeys(range(len(expected) + 1, subtasks.size + 1), status)
        first, last = sorted(chance.choices(list(expected), k=2))
        chosen = chance.choice([[first], range(first, last + 1), range(first, last + 1, 2)])
        only, change = Numbers.among(chosen), dict(zip(MARKS, chance.choices(MARKS, k=len(MARKS)), strict=True))
        is_span = len(list(only)) == 1 and chance.random() < 0.5
        changed = subtasks.update(only.first, only.last, change.get, None if is_span else only)
        assert changed == sum(change[expected[number]] != expected[number] for number in chosen)
        expected |= {number: change[expected[number]] for number in chosen}

        assert {number: subtasks[number] for number in expected} == expected
        assert +subtasks.counts == Counter(status.state for status in expected.values() if not status.removed)
        ready = [number for number, status in expected.items() if status.ready]
        assert list(subtasks.where(only, lambda status: status.ready).each()) == [n for n in ready if n in chosen]
        if ready:
            start, end = subtasks.next_ready("")
            assert list(range(start, end + 1)) == ready[: end - start + 1] != []
        if chance.random() < 0.5:
            continue
        for run in subtasks.take_unsaved():
            rows = {start: row for start, row in rows.items() if not run[0] <= start <= run[1]} | {run[0]: run}
        stored = msgspec.json.decode(
            msgspec.json.encode([rows[start] for start in sorted(rows)]), type=list[StatusRange]
        )
        assert stored == list(subtasks.rows())
        shown = StatusRanges.stored(stored).where(lambda status: status.ready).between(first, 99)
        assert one_by_one(shown) == [(number, expected[number]) for number in ready if first <= number <= 99]
        assert shown.number_after(3) == next((number for number, _ in one_by_one(shown)[3:]), None)
        assert sum(count for _, count in shown.tally()) == len(one_by_one(shown))
        subtasks = SubTasks(stored) if chance.random() < 0.3 else subtasks
        assert one_by_one(subtasks.ranges()) == list(expected.items())


def test_many_runs_of_the_first_format_become_a_few_rows(monkeypatch):
    monkeypatch.setattr(subtasks_module, "MOST_RANGES", 32)
    runs = [(number, number, MARKS[number % 4]) for number in range(1, 40_001)]
    subtasks = SubTasks(runs)
    assert (list(subtasks.ranges()), len(subtasks.take_unsaved())) == (runs, 3)


@given(st.lists(range_sweeps, min_size=1, max_size=5) | st.lists(item_sweeps, min_size=1, max_size=5))
def test_an_item_keeps_its_number_and_new_ones_take_the_next(sweeps):
    numbering, expected = Numbering(), {}
    for sweep in sweeps:
        keys = [item_key(sweep.item_at(position)) for position in range(sweep.size)]
        for key in keys:
            expected.setdefault(key, len(expected) + 1)
        numbering, spans = numbering.extended(sweep)
        assert [n for first, last in spans for n in range(first, last + 1)] == sorted(expected[key] for key in keys)
        assert {item_key(numbering.item(n)): n for n in range(1, numbering.size + 1)} == expected
        indexes = [numbering.index(n) for n in range(1, numbering.size + 1)]
        assert [numbering.number(index) for index in indexes] == list(expected.values())
        assert [index for part in numbering.index_ranges(1, numbering.size) for index in part] == indexes


def test_a_matrix_varies_its_last_axis_fastest():
    sweep = MatrixSweep([("lr", ["a", "b"]), ("seed", ["1", "2"])])
    assert ["".join(sweep.item_at(position).values()) for position in range(4)] == ["a1", "a2", "b1", "b2"]
