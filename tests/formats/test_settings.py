"""`--set FIELD=VALUE`."""

from functools import partial

import pytest

from orchestrator.cli.settings import parse_settings
from orchestrator.manifest.reading import ReadOptions, read_manifests
from tests.support.manifests import job, job_text, sheet_among, task, text_of

FILES = {"other.txt": "a\nb\n", "base.yaml": "spec: {retries: 3, tasks: [{name: t, command: c}]}"}
TWO_TASKS = job("j", task("a"), task("a.b"))


def read(document, *settings, prefers_task=False):
    options = ReadOptions(parse_settings(settings, prefers_task))
    return read_manifests("j.yaml", text_of(document).encode(), partial(sheet_among, FILES), options)


def spec_of(document, *settings, **options):
    file = read(document, *settings, **options)
    assert file.diagnostics == []
    return file.manifests[0].document["spec"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("spec.priority=2500", job(retries=1, priority=2500)),
        ("retries=", job()),
        ("resources.max=4", job(retries=1, resources={"max": 4})),
        ("nodeGroups=[a, b]", job(retries=1, nodeGroups=["a", "b"])),
        ("env.A=null # a=b: [c]", job(retries=1, env={"A": "null # a=b: [c]"})),
        ('env.A={"b": 1}', job(retries=1, env={"A": '{"b": 1}'})),
        ("env.A={fromFile: a}", job(retries=1, env={"A": {"fromFile": "a"}})),
        ("env.A.fromFile=a", job(retries=1, env={"A": {"fromFile": "a"}})),
        ("env.A=", job(retries=1, env={"A": ""})),
        ("sweep=1-3", job("j", task(sweep="1-3"), retries=1)),
        ("command=[ -e x ]", job("j", task(command="[ -e x ]"), retries=1)),
        ("tasks.t.retries=2", job("j", task(retries=2), retries=1)),
    ],
)
def test_a_setting_is_read_as_its_field_takes_it(setting, expected):
    assert spec_of(job(retries=1), setting) == expected["spec"]


def test_the_longest_name_of_a_task_is_meant_and_the_last_setting_wins():
    spec = spec_of(TWO_TASKS, "tasks.a.b.cores=2", "tasks.a.b.cores=3")
    assert spec["tasks"] == [task("a"), task("a.b", cores=3)]


def test_a_sweep_that_is_written_as_text_can_be_given_chunks():
    spec = spec_of(job("j", task(command="echo {{ item }}", sweep="1-9,20")), "sweep.chunk=4", "sweep.order=Preview")
    assert spec["tasks"][0]["sweep"] == {"frames": "1-9,20", "chunk": 4, "order": "Preview"}


def test_a_copied_task_has_its_own_fields_set():
    assert spec_of(job(), "runTime=1h", prefers_task=True) == job("j", task(runTime="1h"))["spec"]


def test_settings_are_made_before_the_job_is_checked():
    unfinished = job("j", task(command="echo {{ vars.seed }}", sweep={"file": "missing.txt"}))
    spec = spec_of(unfinished, "vars.seed=7", "sweep.file=other.txt")
    assert (spec["vars"], spec["sheets"]["other.txt"]["values"]) == ({"seed": "7"}, ["a", "b"])


def test_a_setting_can_choose_the_base_and_change_a_task_of_it():
    spec = spec_of(job_text("extends: missing.yaml"), "tasks.t.cores=2", "extends=base.yaml")
    assert spec == {"retries": 3, "tasks": [task(command="c", cores=2)]}


def test_a_setting_does_not_reach_through_an_alias():
    text = job_text("tasks:\n- {name: a, command: c, env: &e {X: old}}\n- {name: b, command: c, env: *e}")
    assert [one["env"]["X"] for one in spec_of(text, "tasks.a.env.X=new")["tasks"]] == ["new", "old"]


@pytest.mark.parametrize(
    ("setting", "code", "excerpt"),
    [
        ("prority=1", "unknown-field", "prority"),
        ("priority=Up", "invalid-value", "Up"),
        ("cores=2", "unknown-field", "cores"),
        ("tasks.c.cores=2", "unknown-task", "tasks.c.cores"),
        ("vars.sed=7", "unread-variable", "vars.sed"),
        ("nodeGroups=[a", "yaml-syntax", "[a"),
        ("tasks.a.command=echo {{ nope }}", "placeholder", "echo {{ nope }}"),
    ],
)
def test_a_bad_setting_is_blamed_and_not_the_file(setting, code, excerpt):
    (found,) = read(TWO_TASKS, setting).diagnostics
    assert (found.file, found.code, found.excerpt) == (f"--set {setting.partition('=')[0]}", code, excerpt)
