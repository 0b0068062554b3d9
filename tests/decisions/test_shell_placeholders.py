"""Placeholders in `shell`: how they render, what outdates them, and which runners may be given them."""

import pytest

from orchestrator.model.spec.specs import job_spec, needs_current_runner
from orchestrator.placeholders.comparison import Comparison
from orchestrator.placeholders.program import CompiledProgram, Setting
from tests.support.manifests import document_of, job, read, task

SETTING = Setting("j", 1, None, "t", "node")
WRAPPED = ["env", "-C", "{{ vars.env }}", "bash", "-c"]


def program_of(manifest):
    return job_spec(manifest).tasks[0].program


@pytest.mark.parametrize(
    ("fields", "argv"),
    [
        ({"shell": WRAPPED}, ["env", "-C", "my env; x", "bash", "-c", "true"]),
        ({"shell": "{{ item }}/bash"}, ["7/bash", "-e", "-c", "true"]),
        ({"shell": ["run", "*^^{{ index }}"]}, ["run", "*^^7", "true"]),
        ({"shell": WRAPPED, "templating": False}, [*WRAPPED, "true"]),
        ({"shell": ["{{.Unused}}"], "command": ["true"]}, ["true"]),
    ],
)
def test_each_word_of_a_shell_is_rendered_as_one_word(fields, argv):
    manifest = job("j", task(sweep="7-7", **fields), vars={"env": "my env; x"})
    assert read(manifest).diagnostics == []
    assert CompiledProgram(program_of(document_of(manifest)), SETTING).render(7, 7, 1).argv == argv


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("{{ vars.emv }}", 'unknown name "vars.emv"'),
        ("{{ tasks.a.items | join }}", "shell cannot use"),
        ("{{", "not closed"),
    ],
)
def test_a_faulty_placeholder_in_a_shell_is_an_error(word, said):
    tasks = [task("a", sweep="1-2"), task("b", dependsOn="a", shell=[word, "-c"])]
    (error,) = read(job("j", *tasks, vars={"env": "e"})).diagnostics
    assert said in f"{error.message}; {error.help}"


@pytest.mark.parametrize(("edit", "outdated"), [({"env": "new"}, True), ({"other": "new"}, False)])
def test_a_variable_that_the_shell_reads_outdates_finished_work(rig, edit, outdated):
    variables = {"env": "old", "other": "old"}
    rig.put(job(shell=WRAPPED, vars=variables))
    rig.drain()
    rig.put(job(shell=WRAPPED, vars=variables | edit))
    assert rig.conditions() == ["Outdated"] * outdated


def test_a_corrected_field_that_only_the_shell_reads_outdates_its_row(rig):
    def rows(env):
        values = [{"id": "a", "env": env}, {"id": "b", "env": "same"}]
        shell = ["run", "{{ item.env }}", "bash", "-c"]
        return job("j", task(command="echo {{ item.id }}", shell=shell, sweep={"values": values, "key": "id"}))

    rig.put(rows("old"))
    rig.drain()
    rig.put(rows("new"))
    assert [bool(view["outdated"]) for view in rig.subtasks().values()] == [True, False]


def test_a_stored_shell_that_is_no_valid_template_can_be_compared_with_its_correction():
    stored = program_of(job(shell=["run", "{{.Name}}"]))
    assert not Comparison(stored, program_of(job()), SETTING).is_possible


@pytest.mark.parametrize(
    ("fields", "is_kept_off"),
    [
        ({"shell": WRAPPED}, True),
        ({"shell": WRAPPED, "templating": False}, False),
        ({"validExitCodes": [0, 137]}, False),  # such jobs ran there before, and must go on doing so
    ],
)
def test_an_earlier_runner_is_not_given_what_it_would_get_wrong(fields, is_kept_off):
    assert needs_current_runner(job_spec(job("j", task(**fields)))) == is_kept_off
