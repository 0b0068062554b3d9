"""Ranges and numberings against plain lists and dictionaries."""

from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model.numbering import Numbering
from orchestrator.model.states import Reason, State
from orchestrator.model.subtasks import Mark, SubTasks
from orchestrator.model.sweeps import MatrixSweep, RangeSweep, ValuesSweep, item_key

SIZE = 20
MARKS = [Mark(), Mark(attempts=1), Mark(removed=True), Mark(State.FINISHED, Reason.SUCCEEDED, recipe="a")]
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
    subtasks, expected, rows = SubTasks(), [Mark()] * SIZE, {}
    subtasks.grow(SIZE, Mark())
    for a, b, mark, save in [*changes, (1, 1, Mark(), True)]:
        first, last = sorted((a, b))
        subtasks.update(first, last, lambda _, mark=mark: mark)
        expected[first - 1 : last] = [mark] * (last - first + 1)
        assert [subtasks[number] for number in range(1, SIZE + 1)] == expected
        assert +subtasks.counts == Counter(mark.state for mark in expected if not mark.removed)
        ready = [number for number, mark in enumerate(expected, 1) if mark.ready]
        assert subtasks.ready.get("", 0) == len(ready)
        assert not ready or subtasks.next_ready("")[0] == ready[0]
        if save:
            for run in subtasks.take_unsaved():
                rows = {start: row for start, row in rows.items() if not run[0] <= start <= run[1]} | {run[0]: run}
            assert [rows[start] for start in sorted(rows)] == list(subtasks.runs())
            assert len(rows) == 1 + sum(x != y for x, y in pairwise(expected))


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
