"""Frame lists against the `fileseq` library and plain lists, and what validation says of them."""

import random
import tracemalloc
from xml.etree import ElementTree

import fileseq
import pytest

from orchestrator.controller.api.first_release import _without_picks
from orchestrator.hpcpack.exporting import task_element
from orchestrator.hpcpack.xml_files import write_xml
from orchestrator.model.errors import UserError
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.preview_order import preview_positions
from orchestrator.model.spec.frame_lists import parse_frames
from orchestrator.model.spec.specs import job_spec
from orchestrator.model.spec.sweeps import FrameSweep, RangeSweep, parse_sweep
from orchestrator.model.targets import Target, parse_target
from orchestrator.placeholders.program import CompiledProgram, Setting
from tests.support.manifests import document_of, job, job_text, read, task


def a_frame_list(chance, longest=150):
    entries = []
    for _ in range(chance.randint(1, 5)):
        start = chance.randint(-40, 60)
        step = chance.choice(["", "", "x1", "x2", "x3", "x4", "x6", "x7", "x50"])
        entries.append(str(start) if chance.random() < 0.25 else f"{start}-{start + chance.randint(0, longest)}{step}")
    return ",".join(entries)


def items_of(sweep):
    return [sweep.item_at(position) for position in range(sweep.size)]


def test_a_frame_list_has_the_frames_that_fileseq_finds():
    chance = random.Random(1)
    for _ in range(150):
        text = a_frame_list(chance)
        expected = sorted(fileseq.FrameSet(text))
        frames = parse_frames(text)
        assert list(frames) == items_of(parse_sweep(text)) == expected, text
        assert list(fileseq.FrameSet(str(frames))) == expected
        # In fileseq a colon staggers, and spaces are ignored. Here they are a step and a separator.
        assert parse_frames(text.replace("x", ":").replace(",", " , ")) == frames
        positions = {frame: position for position, frame in enumerate(expected)}
        assert all(frames.position_of(frame) == positions.get(frame) for frame in range(-42, 212, 3))
        size = chance.randint(1, 9)
        chunks = FrameSweep(frames, size)
        found = [list(parse_frames(chunks.given_item(position))) for position in range(chunks.size)]
        assert found == [expected[start : start + size] for start in range(0, len(expected), size)]
        assert items_of(chunks) == expected[::size]


@pytest.mark.parametrize(
    ("text", "frames"),
    [
        ("1001", [1001]),
        ("-2-0", [-2, -1, 0]),
        ("-5--3", [-5, -4, -3]),
        ("1 5  10-11", [1, 5, 10, 11]),
        (" 1 - 5 X 2,\n9, ", [1, 3, 5, 9]),
        ("1 -3", [1, 2, 3]),
        ("1-2 -3", [-3, 1, 2]),
        ("0008-0010", [8, 9, 10]),
    ],
)
def test_forms_that_people_type(text, frames):
    assert items_of(parse_sweep(text)) == frames


@pytest.mark.parametrize(
    ("sweep", "said"),
    [
        ("", "is not a range"),
        ("1-5,x,9", '"x" in the frame list is not a range'),
        ("1-5,9-7", "write 7-9"),
        ("1-9x0", "at least 1"),
        ("1-2x0.5", "use whole frames"),
        ("1-1,000", "no thousands separator"),
        ("-5 -3", "could be a range or two frames"),
        (",".join(map(str, range(0, 20_002, 2))), "more than 10,000 entries"),
        (",".join(f"1-9000000x{step}" for step in (2, 3, 5, 7, 11, 13, 17, 19)), "overlap with different steps"),
        ("1-10000000,0", "the limit is 10,000,000"),
        ({"frames": "0-10000000", "chunk": 100}, "10,000,001 frames"),
        ({"values": ["a"], "chunk": 2}, "chunk is only for a sweep over frames"),
        ({"frames": "1-9", "step": 2}, "as in 1-100x2"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refused_lists_say_why(sweep, said):
    with pytest.raises(UserError) as caught:
        parse_sweep(sweep)
    assert said in f"{caught.value.message} {caught.value.remedy}"


def test_a_plain_range_is_stored_as_it_always_was():
    assert parse_sweep("1-10:4") == parse_sweep({"frames": "1-10x4", "order": "Preview"}) == RangeSweep(1, 10, 4)
    assert parse_sweep("1-5,3-9") == RangeSweep(1, 9)


@pytest.mark.parametrize(
    ("sweep", "size"),
    [
        ("1-5000000,4000000-9999999,-7", 10_000_000),
        ("1-12000000x2,1-12000000x3", 8_000_000),
        ({"frames": "1-12000000x2,1-12000000x3", "chunk": 7}, 1_142_858),
    ],
)
def test_ten_million_frames_are_never_listed(sweep, size):
    tracemalloc.start()
    numbering = Numbering.of(parse_sweep(sweep))
    assert numbering.number(numbering.index(size)) == numbering.size == size
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000


def test_a_frame_keeps_its_number_through_edits():
    chance = random.Random(2)
    for _ in range(60):
        numbering, expected = Numbering(), {}
        for _ in range(4):
            sweep = parse_sweep(a_frame_list(chance))
            for frame in items_of(sweep):
                expected.setdefault(frame, len(expected) + 1)
            numbering, numbers = numbering.extended(sweep)
            assert list(numbers.each()) == sorted(map(expected.get, items_of(sweep)))
        assert [index for part in numbering.index_ranges(1, numbering.size) for index in part] == list(expected)
        assert list(map(numbering.number, expected)) == list(expected.values())
        for_first_release = _without_picks(numbering)
        assert all(isinstance(sweep, RangeSweep) for sweep in for_first_release.sweeps)
        assert list(map(for_first_release.index, expected.values())) == list(expected)


def test_a_preview_reaches_every_position_once():
    assert list(preview_positions(9)) == [0, 8, 4, 2, 6, 1, 3, 5, 7]
    assert all(sorted(preview_positions(size)) == list(range(size)) for size in range(40))


def compiled(**fields):
    (spec,) = job_spec(document_of(job("j", task(**fields)))).tasks
    return CompiledProgram(spec.program, Setting("j", 1, None, "t", "node"))


def test_asterisks_are_the_frame_and_pad_a_negative_one():
    program = compiled(sweep="-2-0", command="echo in.****.exr * {{ index }}")
    assert program.render(-2, -2, 1).command == "echo in.-002.exr -2 -2"


def test_a_chunk_has_its_frames_in_the_command_and_a_file_for_each():
    program = compiled(
        sweep={"frames": "1-2,5", "chunk": 3},
        command="r * {{ chunk.first }} {{ chunk.last }} {{ chunk.frames }} {{ chunk.frames | join('+') }}",
        inputs=["scene", "plate.**"],
        outputs=["f.**", "from-{{ chunk.first }}.log", "z.{{ index }}"],
    )
    rendered = program.render(1, "1-2,5", 1)
    assert rendered.command == 'r 1 1 5 "${ORCHESTRATOR_VALUE_3}" 1+2+5'
    assert rendered.values == {"ORCHESTRATOR_VALUE_3": "1-2,5"}
    files = program.render_files(1, "1-2,5", 1)
    assert files.input_paths == ["scene", "plate.01", "plate.02", "plate.05"]
    assert files.output_paths == ["f.01", "from-1.log", "z.1", "f.02", "z.2", "f.05", "z.5"]


@pytest.mark.parametrize(
    ("sweep", "command", "said"),
    [
        ("{values: [1001, 1005]}", "f.****.exr", "numbered-values: sweep: 1001,1005"),
        ("{values: [-2, -1, 0]}", "f.****.exr", "numbered-values: for the value -2 they stand for 1"),
        ("{values: [1, 2, 3]}", "f.****.exr", ""),
        ("{values: [5, a]}", "f.****.exr", ""),
        ("{values: [5, 6]}", "f.{{ item }}.exr", ""),
        ("100", "f *", "single-frame: write 1-100"),
        ("{frames: 100}", "f *", ""),
        ("{start: -3, end: -1, order: preview}", "f *", ""),
        ("{frames: 1-9, chunk: 4}", "f *", "chunk-not-read: only the first"),
        ("{frames: 1-9, chunk: 4}", "f $ORCHESTRATOR_ITEM", ""),
        ("{frames: '1-9,20', chunk: 4}", "f {{ chunk.last }}", "chunk-with-gap: the chunk 9,20 has a gap"),
        ("{frames: '1-8,20', chunk: 4}", "f {{ chunk.last }}", ""),
        ("{frames: '1-9,20', chunk: 4}", "f {{ chunk.frames }}", ""),
        ("{frames: 1-9, chunk: 4}", "f {{ chunk.frist }}", 'placeholder: did you mean "first"'),
        ("1-9", "f {{ chunk.first }}", "placeholder: not cut into chunks"),
        ("{frames: 1-9,20}", "f *", "unknown-field: quote the value"),
    ],
)
def test_what_validation_says(sweep, command, said):
    found = read(job_text(f"tasks:\n- name: t\n  sweep: {sweep}\n  command: {command}")).diagnostics
    code, _, words = said.partition(": ")
    assert [one.code for one in found] == ([code] if code else [])
    assert all(words in f"{one.message} {one.help}" for one in found)


@pytest.mark.parametrize(
    ("parent", "child", "said"),
    [
        ("1-9,20", "2-4,20", None),
        ("1-9,20", "1-20x1", "has no item 10"),
        ("1-9", {"frames": "1-9", "chunk": 4}, "their chunks differ"),
        ({"frames": "1-9", "chunk": 4}, {"frames": "1-9", "chunk": 4, "order": "Preview"}, None),
    ],
)
def test_each_needs_every_frame_and_equal_chunks(parent, child, said):
    follower = task("b", "f {{ item }}", sweep=child, dependsOn={"task": "a", "each": True})
    found = read(job("j", task("a", "f {{ item }}", sweep=parent), follower)).diagnostics
    assert [said in one.message for one in found] == ([True] if said else [])


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [("1001,1005,1011-1015x2", ["1001", "1015", "2"]), ({"frames": "1-20", "chunk": 8}, ["1", "17", "8"])],
)
def test_hpc_packs_one_range_keeps_the_frame_numbers(sweep, expected):
    exported = ElementTree.fromstring(write_xml(task_element(task(sweep=sweep), 1, 1)))
    assert [exported.get(name) for name in ("StartValue", "EndValue", "IncrementValue")] == expected


def test_targets_take_negative_indexes_and_lists():
    assert parse_target("j/t/-2") == Target("j", "t", -2)
    assert parse_target("j/t/-5--1,7") == Target("j", "t", indexes="-5--1,7")
    with pytest.raises(UserError) as caught:
        parse_target("j/t/S01")
    assert "--item" in caught.value.remedy
