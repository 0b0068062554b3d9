"""`inputs` and `outputs` in a manifest: what is refused, what they render to, and what they leave alone."""

import pytest

from orchestrator.model.spec.specs import item_fields_of, task_spec
from orchestrator.model.spec.task_files import InputPath, Output
from orchestrator.placeholders.program import CompiledProgram, Setting
from tests.support.manifests import document_of, job, read, task

ITEMS = {"values": ["a", "b"]}


def rendered(declared, index=7, item=None, **spec):
    spec = document_of(job("j", declared, **spec))["spec"]
    compiled = CompiledProgram(task_spec(spec["tasks"][0], spec).program, Setting("j", 1, None, "t", "n"))
    return compiled.render_files(index, item, 1)


@pytest.mark.parametrize(
    ("fields", "severity", "said"),
    [
        ({"outputs": ["out/*.png"]}, "error", "an output cannot be a glob"),
        ({"outputs": ["*/^*.png"], "sweep": "1-2"}, "error", "an output cannot be a glob"),
        ({"outputs": [{"minSize": 1}]}, "error", 'has no "path"'),
        ({"outputs": [{"path": "a", "minSize": "big"}]}, "error", "not a size"),
        ({"outputs": [{"path": "a", "minSize": -1}]}, "error", "not a size"),
        ({"outputs": [{"path": "a", "size": 1}]}, "error", 'unknown field "size"'),
        ({"outputs": ["{{ vars.nope }}"]}, "error", "vars.nope"),
        ({"inputs": [""]}, "error", "is empty"),
        ({"inputs": [{"path": "a"}]}, "error", "must be text"),
        ({"inputs": ["{{ item }}"], "sweep": {"values": ["a", ""]}}, "error", "the path is empty"),
        ({"outputs": ["same"], "sweep": "1-2"}, "warning", "this same output"),
        ({"inputs": ["a"], "outputs": ["./a"]}, "warning", "also an input"),
        ({"inputs": ["$DATA/a"]}, "warning", "not expanded in inputs"),
        ({"inputs": ["{{ item }}/*.fq"], "sweep": ITEMS}, "warning", "becomes the sub-task's index"),
        ({"inputs": ["src/**/^*.c"], "sweep": "1-2"}, "warning", "becomes the sub-task's index"),
        ({"inputs": ["src/^*.c"]}, "warning", "an escape only in a sweep"),
    ],
)
def test_faults(fields, severity, said):
    (problem,) = read(job("j", task(**fields))).diagnostics
    assert problem.severity == severity
    assert said in problem.message


def test_outputs_are_rendered_with_their_sizes():
    outputs = ["f-***", {"path": "{{ vars.to }}/*", "minSize": 1}, {"path": "big*", "minSize": "2Ki"}]
    files = rendered(task(sweep="1-9", outputs=outputs), vars={"to": "a b"})
    assert files.outputs == [Output("f-007"), Output("a b/7", 1), Output("big7", 2048)]


def test_only_the_manifests_own_text_is_a_glob():
    declared = task(sweep=ITEMS, inputs=["{{ item }}.txt", "{{ item }}/^*.txt", "in/***"])
    assert [entry.paths for entry in rendered(declared, item="x[1]*").inputs] == [
        [InputPath("x[1]*.txt")],
        [InputPath("x[1]*/*.txt", "x[[]1][*]/*.txt")],
        [InputPath("in/007")],
    ]
    assert rendered(task(inputs="in/*")).inputs[0].paths == [InputPath("in/*", "in/*")]


def test_declaring_files_changes_neither_the_command_hash_nor_the_fields_that_outdate():
    spec = {"vars": {"used": "1", "folder": "out"}}
    plain = task("t", "make {{ vars.used }} {{ item.a }}", sweep={"values": [{"a": "1", "b": "2"}]})
    before = task_spec(plain, spec)
    after = task_spec(plain | {"inputs": ["{{ item.b }}"], "outputs": ["{{ vars.folder }}/x"]}, spec)
    assert after.command_hash == before.command_hash
    assert item_fields_of(after.program) == item_fields_of(before.program)
    assert after.program.vars == spec["vars"]
