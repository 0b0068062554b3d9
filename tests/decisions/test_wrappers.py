"""`wrapper`: how it renders, what it outdates, and which runners may be given it."""

import pytest

from orchestrator.model.spec.specs import job_spec, needs_current_runner
from orchestrator.placeholders.program import CompiledProgram, Setting
from tests.support.manifests import document_of, job, job_template, read, task

WRAPPER = ["run", "-p", "{{ vars.env }}"]
VARS = {"env": "old", "other": "old"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, ["run", "-p", "my env; x"]),
        ({"wrapper": []}, []),
        ({"wrapper": ["own", "*^^{{ item }}", 3]}, ["own", "*^^7", "3"]),
        ({"templating": False}, WRAPPER),
    ],
)
def test_each_word_is_rendered_as_one_word(fields, words):
    manifest = job("j", task(sweep="7-7", **fields), wrapper=WRAPPER, vars={"env": "my env; x"})
    assert read(manifest).diagnostics == []
    spec = job_spec(document_of(manifest))
    compiled = CompiledProgram(spec.tasks[0].program, Setting("j", 1, None, "t", "node"))
    assert compiled.render(7, 7, 1).wrapper == words
    assert needs_current_runner(spec) == bool(words)


@pytest.mark.parametrize(
    ("wrapper", "said"),
    [
        (["run", "{{ vars.emv }}"], 'unknown name "vars.emv"'),
        (["run", "{{ tasks.a.items | join }}"], "wrapper cannot use"),
        (["run", "$HOME/env"], "variables are not expanded in wrapper"),
        ("micromamba run", "must be a list"),
    ],
)
def test_a_faulty_wrapper_is_explained(wrapper, said):
    tasks = [task("a", sweep="1-2"), task("b", dependsOn="a", wrapper=wrapper)]
    (diagnostic,) = read(job("j", *tasks, vars={"env": "e"})).diagnostics
    assert said in diagnostic.message


@pytest.mark.parametrize(
    ("edit", "outdated"),
    [
        ({"vars": VARS | {"env": "new"}}, True),
        ({"vars": VARS | {"other": "new"}}, False),
        ({"wrapper": []}, True),
        ({"wrapper": [*WRAPPER, "-q"]}, True),
        ({"wrapper": ["run", "-p", "old"]}, False),
    ],
)
def test_work_is_outdated_if_its_wrapper_would_differ(rig, edit, outdated):
    fields = {"wrapper": WRAPPER, "vars": VARS}
    rig.put(job(**fields))
    rig.drain()
    rig.put(job(**fields | edit))
    assert rig.conditions() == ["Outdated"] * outdated


def test_an_empty_wrapper_has_the_hash_of_none():
    first, second = (job_spec(manifest).tasks[0].command_hash for manifest in (job(), job(wrapper=[])))
    assert first == second


def test_a_corrected_field_that_only_the_wrapper_reads_outdates_its_row(rig):
    def rows(env):
        sweep = {"values": [{"id": "a", "env": env}, {"id": "b", "env": "same"}], "key": "id"}
        return job("j", task(command="echo {{ item.id }}", wrapper=["run", "{{ item.env }}"], sweep=sweep))

    rig.put(rows("old"))
    rig.drain()
    rig.put(rows("new"))
    assert [bool(view["outdated"]) for view in rig.subtasks().values()] == [True, False]


def test_a_template_may_give_a_default_wrapper():
    assert read(job_template(defaults={"wrapper": ["nice"]})).diagnostics == []
