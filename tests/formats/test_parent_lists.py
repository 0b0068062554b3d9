"""`tasks.NAME.items`, `tasks.NAME.outputs` and `sweep.from` in a manifest: what is refused, and what a command gets."""

import subprocess

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.task_lists import ListsOfTask, NumberedTask
from orchestrator.model.spec.lookups import lists_read
from orchestrator.model.spec.specs import job_spec
from orchestrator.placeholders.parent_lists import Folders, with_parent_lists
from orchestrator.placeholders.program import CompiledProgram, Setting
from tests.support.manifests import document_of, job, read, task

ODD = ["plain", "two words", "$(touch x)", "it's", "*", "-n", "a\nb", "é=\\"]


def parent(**fields):
    return task("map", **{"sweep": "1-2", "outputs": ["out/*"]} | fields)


def merge(command="true", **fields):
    return task("merge", command, **{"dependsOn": ["map"]} | fields)


def compiled(*tasks):
    specs = job_spec(document_of(job("j", *tasks))).tasks
    numbered = {spec.name: NumberedTask(spec, Numbering.of(spec.sweep)) for spec in specs}
    setting = Setting("j", 1, None, "merge", "n")
    lists = ListsOfTask.among("merge", numbered).of_whole_parents()
    return with_parent_lists(CompiledProgram(specs[-1].program, setting), lists, setting, Folders("/jobs", "/home/ada"))


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_each_entry_reaches_a_real_shell_as_one_word_of_text(shell, tmp_path):
    command = "printf '%s\\0' {{ index }} {{ tasks.map.items }} {{ 'the end' }}"
    rendered = compiled(parent(sweep={"values": ODD}, outputs=["o**"]), merge(command, shell=shell)).render(1, 1, 1)
    printed = subprocess.check_output(rendered.argv, env=rendered.values | {"PATH": "/usr/bin:/bin"}, cwd=tmp_path)
    assert printed.decode().split("\0") == ["1", *ODD, "the end", ""]
    assert list(tmp_path.iterdir()) == []


def test_an_entry_of_a_list_command_or_of_inputs_becomes_many():
    command = ["cat", "{{ tasks.map.outputs }}", "{{ tasks['map']['items'][1:] }}", "{{ tasks.map.items | join('+') }}"]
    program = compiled(parent(), merge(command, inputs=["{{ tasks.map.outputs }}"]))
    assert program.render(1, 1, 1).argv == ["cat", "out/1", "out/2", "2", "1+2"]
    (entry,) = program.render_files(1, 1, 1).inputs
    assert [(path.text, path.pattern) for path in entry.paths] == [("out/1", None), ("out/2", None)]


@pytest.mark.parametrize(
    ("sweep", "words"),
    [
        ("10-30:10", ["10", "20", "30"]),
        ({"values": [{"id": "007", "n": "1"}], "key": "id"}, ["007"]),
        ({"matrix": {"a": ["x"]}}, ["x"]),
        ({"matrix": {"a": ["x"], "b": ["1"]}}, ['{"a":"x","b":"1"}']),
    ],
)
def test_what_an_item_is_called(sweep, words):
    program = compiled(parent(sweep=sweep, outputs=["o**"]), merge(["echo", "{{ tasks.map.items }}"]))
    assert program.render(1, 1, 1).argv[1:] == words


@pytest.mark.parametrize(
    ("theirs", "ours", "first"),
    [
        ({"workDir": "w"}, {"workDir": "w"}, "out/1"),
        ({"workDir": "w"}, {}, "/jobs/w/out/1"),
        ({}, {"workDir": "w"}, "/jobs/out/1"),
        ({"workDir": "~/w*"}, {}, "/home/ada/w1/out/1"),
        ({"workDir": "{{ task.name }}"}, {"workDir": "{{ task.name }}"}, "/jobs/map/out/1"),
        ({"outputs": ["~/*"]}, {}, "/home/ada/1"),
    ],
)
def test_outputs_hold_in_the_readers_work_dir(theirs, ours, first):
    program = compiled(parent(**theirs), merge(["cat", "{{ tasks.map.outputs }}"], **ours))
    assert program.render(1, 1, 1).argv[1] == first


def test_a_long_list_goes_in_a_file():
    with pytest.raises(UserError, match="too long for a command") as refusal:
        compiled(parent(sweep="1-20000"), merge("cat {{ tasks.map.outputs }}")).render(1, 1, 1)
    assert "use | listfile" in refusal.value.message
    texts = []
    program = compiled(parent(sweep="1-20000"), merge("xargs cat", stdin="{{ tasks.map.outputs | listfile }}"))
    assert program.render(1, 1, 1, lambda text: texts.append(text) or "/list").paths["stdin"] == "/list"
    assert texts == ["".join(f"out/{index}\n" for index in range(1, 20001))]


def test_an_entry_with_two_lines_cannot_go_in_a_file():
    program = compiled(parent(sweep={"values": ODD}, outputs=["o**"]), merge("cat {{ tasks.map.items | listfile }}"))
    with pytest.raises(UserError, match="has more than one line"):
        program.render(1, 1, 1)


FROM = {"file": "a.csv", "from": "map"}


@pytest.mark.parametrize(
    ("tasks", "said"),
    [
        ([parent(), merge('cat "{{ tasks.map.items }}"')], "is a list, which cannot be used here"),
        ([parent(), merge("cat --in={{ tasks.map.items }}")], "is a list, which cannot be used here"),
        ([parent(), merge(["cat", "x{{ tasks.map.items }}"])], "is a list, which cannot be used here"),
        ([parent(), merge(env={"A": "{{ tasks.map.items }}"})], "is a list, which cannot be used here"),
        ([parent(), merge("cat {{ tasks.map.items }}", dependsOn=[])], 'does not depend on a task "map"'),
        ([parent(), merge("cat {{ tasks.mop.items }}")], 'does not depend on a task "mop"'),
        ([parent(), merge("cat {{ tasks.map.output }}")], 'unknown name "tasks.map.output"'),
        ([parent(), merge("cat {{ tasks | length }}")], "tasks needs the name of a task"),
        ([parent(), merge("cat {{ tasks.map | length }}")], "write .items or .outputs"),
        ([parent(), merge(stdout="{{ tasks.map.items[0] }}")], "stdout cannot use another task's lists"),
        ([parent(), merge("cat {{ index | listfile }}")], "is not a list"),
        ([parent(), merge("cat {{ tasks.map.items | listfile | upper }}")], "applies to a whole expression"),
        ([task("map"), merge("cat {{ tasks.map.items }}")], "map has no sweep"),
        ([task("map"), merge("cat {{ tasks.map.outputs }}")], "map declares no outputs"),
        ([parent(outputs=["*-{{ attempt }}"]), merge("cat {{ tasks.map.outputs }}")], "uses attempt"),
        ([parent(sweep="1-250001"), merge("cat {{ tasks.map.items }}")], "the limit is 250,000"),
        ([parent(), task(sweep=FROM)], "map runs more than once"),
        ([task(sweep=FROM)], 'there is no task "map"'),
        ([task("map", type="NodePrep"), task(sweep=FROM)], "no task can depend on a NodePrep"),
        ([task("map", dependsOn=["t"]), task(sweep=FROM)], "in a cycle"),
        ([task("map"), task(sweep={"from": "map"})], "from needs the file"),
        ([task("map"), task(sweep=FROM | {"file": "{{ vars.x }}.csv"})], "cannot have placeholders"),
        ([task("map"), task(command="{{ item.a | nope }}", sweep=FROM)], 'unknown filter "nope"'),
    ],
)
def test_faults(tasks, said):
    (problem,) = read(job("j", *tasks)).diagnostics
    assert problem.severity == "error"
    assert said in f"{problem.message}; {problem.help}"


def test_a_variable_called_tasks_and_the_word_in_quotes_are_not_lists():
    document = job("j", task(command="echo {{ vars.tasks }} {{ 'tasks' }} {{ vars['tasks'] }}"), vars={"tasks": "3"})
    assert job_spec(document_of(document)).tasks[0].program.lists == {}


def test_the_search_for_lists_ends_at_an_expression_that_is_not_closed():
    text = "{{ tasks.a.items }} " + "{{ " * 300_000 + "{{ tasks.b.items }}"
    assert lists_read([text]) == {"a": ["items"]}
