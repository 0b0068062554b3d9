"""`spec.extends`: how files merge, what is refused, and where diagnostics point."""

from functools import partial

import pytest
from msgspec.structs import replace

from orchestrator.manifest import bases
from orchestrator.manifest.fragments import validated
from orchestrator.manifest.reading import read_manifests
from orchestrator.manifest.together import check_together, with_used_bases_cleared
from orchestrator.model.errors import UserError
from tests.support.manifests import document_of, job, job_template, job_text, read, sheet_among, task, text_of

BASE = "spec:\n  tasks: [{name: t, command: 'true'}]\n"
CHILD = job_text("extends: base.yaml")


def spec_of(own, base):
    return document_of(job_text(f"extends: base.yaml\n{own}"), base_yaml=f"spec: {{{base}}}")["spec"]


def problems(text=CHILD, **files):
    return [(one.file, one.line, one.code) for one in read(text, **files).diagnostics]


def test_mappings_merge_at_any_depth_and_all_else_is_replaced():
    base = (
        "vars: {a: {x: p, y: q}, b: [p, q]}, env: {A: a}, retries: 2, nodeGroups: [old], tasks: [{name: t, command: c}]"
    )
    assert spec_of("vars: {a: {y: new}, b: [new]}\nenv:\nretries: null\nnodeGroups: [new]", base) == {
        "vars": {"a": {"x": "p", "y": "new"}, "b": ["new"]},
        "env": {"A": "a"},
        "nodeGroups": ["new"],
        "tasks": [task(command="c")],
    }


def test_tasks_merge_by_name_in_the_order_of_the_base():
    base = "tasks: [{name: a, command: a, env: {X: x}}, {name: b, command: b}]"
    own = "tasks: [{name: c, command: c}, {name: b, command: new}, {name: a, env: {Y: y}}]"
    assert spec_of(own, base)["tasks"] == [task("a", "a", env={"X": "x", "Y": "y"}), task("b", "new"), task("c", "c")]


@pytest.mark.parametrize(
    ("base", "own", "merged"),
    [
        ("sweep: {start: 5, end: 9}", "sweep: {end: 20}", {"sweep": {"start": 5, "end": 20}}),
        ("sweep: {matrix: {a: [x]}}", "sweep: {matrix: {b: [y]}}", {"sweep": {"matrix": {"a": ["x"], "b": ["y"]}}}),
        ("sweep: {values: [{a: x}], key: a}", "sweep: {matrix: {b: [y]}}", {"sweep": {"matrix": {"b": ["y"]}}}),
        ("sweep: {key: a}", "sweep: {values: [{a: x}]}", {"sweep": {"key": "a", "values": [{"a": "x"}]}}),
        ("sweep: {frames: 1-9, order: Preview}", "sweep: 3-5", {"sweep": {"frames": "3-5", "order": "Preview"}}),
        ("sweep: 1-9", "sweep: {order: Preview}", {"sweep": {"frames": "1-9", "order": "Preview"}}),
        ("sweep: {frames: 1-9, chunk: 4}", "sweep: {chunk: null}", {"sweep": {"frames": "1-9"}}),
        ("sweep: {frames: 1-9, chunk: 4}", "sweep: {values: [a]}", {"sweep": {"values": ["a"]}}),
        ("sweep: {frames: 1-9, chunk: 4}", "sweep: null", {}),
        ("sweep: {values: [a], order: Preview}", "sweep: 3-5", {"sweep": "3-5"}),
        ("cores: {min: 2, max: 4}", "cores: {max: 8}", {"cores": {"min": 2, "max": 8}}),
        ("cores: 4", "nodes: 2", {"nodes": 2}),
    ],
)
def test_a_choice_of_another_form_replaces_that_of_the_base(base, own, merged):
    spec = spec_of(f"tasks: [{{name: t, {own}}}]", f"tasks: [{{name: t, command: 'true', {base}}}]")
    assert spec["tasks"] == [task(**merged)]


def test_one_dependency_is_replaced_like_a_list_of_them():
    base = "dependsOn: {job: a, sameRun: true}, tasks: [{name: t, command: c}]"
    assert spec_of("dependsOn: {job: b}", base)["dependsOn"] == {"job": "b"}


def test_a_chain_is_followed_from_each_files_folder_and_sheets_are_found_from_the_jobs():
    files = {
        "lib/mid.yaml": "spec: {extends: top.yaml, vars: {b: mid, c: mid}}",
        "lib/top.yaml": "spec: {vars: {a: top, b: top}, tasks: [{name: t, command: c, sweep: {file: s.txt}}]}",
        "s.txt": "row\n",
    }
    text = job_text("extends: lib/mid.yaml\nvars: {c: own}")
    (manifest,) = read_manifests("jobs/j.yaml", text.encode(), partial(sheet_among, files)).manifests
    assert manifest.document["spec"]["vars"] == {"a": "top", "b": "mid", "c": "own"}
    assert manifest.bases == ["lib/mid.yaml", "lib/top.yaml"]


def test_a_job_is_the_same_whether_or_not_it_was_split_and_takes_no_labels():
    whole = job("other", task(command="c"), labels={"team": "x"}, retries=1)
    assert document_of(CHILD, base_yaml=text_of(whole)) == document_of(job("j", task(command="c"), retries=1))


def test_jobs_that_share_a_base_do_not_see_each_others_changes():
    first = job("a", task(command="changed"), extends="base.yaml")
    second = job("b") | {"spec": {"extends": "base.yaml"}}
    manifests = read(text_of(first, second), base_yaml=BASE).manifests
    assert [one.document["spec"]["tasks"][0]["command"] for one in manifests] == ["changed", "true"]


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        (BASE + "  retrys: 1", ("base.yaml", 3, "unknown-field")),
        (BASE + "vars: {}", ("base.yaml", 3, "unknown-field")),
        (BASE + "  vars: a: b", ("base.yaml", 3, "yaml-syntax")),
        (BASE + "  extends: job.yaml", ("base.yaml", 3, "extends-cycle")),
        (BASE + "  extends: ./base.yaml", ("base.yaml", 3, "extends-cycle")),
        (BASE + "  extends: gone.yaml", ("base.yaml", 3, "unreadable")),
        (BASE + "  extends: [a, b]", ("base.yaml", 3, "wrong-type")),
        (BASE + "  owner: root", ("base.yaml", 3, "not-allowed")),
        (BASE + "---\n" + BASE, ("base.yaml", 4, "invalid-base")),
        ("", ("base.yaml", 1, "invalid-base")),
        ("retries: 1", ("base.yaml", 1, "invalid-base")),
        ("kind: JobTemplate\n" + BASE, ("base.yaml", 1, "invalid-base")),
        ("spec:\n tasks:\n - name: t\n   command: |\n    a\n    b {{ nope }}\n", ("base.yaml", 6, "placeholder")),
        ("spec:\n tasks:\n - name: t\n   command: echo a #b\n", ("base.yaml", 4, "cut-command")),
        ("spec: {retries: 1}", ("job.yaml", 4, "missing-field")),
    ],
)
def test_a_diagnostic_points_into_the_file_that_has_the_fault(base, expected):
    assert problems(base_yaml=base) == [expected]


def test_each_value_of_a_merged_task_keeps_its_own_file_and_excerpt():
    own = job_text("extends: base.yaml\ntasks: [{name: t, retries: many}, {name: t, command: again}]")
    found = read(own, base_yaml="spec:\n  tasks: [{name: t, command: c, gpus: some}]").diagnostics
    assert [(one.file, one.excerpt[one.excerpt_start :][: one.excerpt_width]) for one in found] == [
        ("job.yaml", "many"),
        ("job.yaml", "t"),
        ("base.yaml", "some"),
    ]


def test_a_broken_constraint_is_reported_where_the_field_is_written():
    template = read_manifests("t.yaml", text_of(job_template("default", constraints={"retries": {"max": 1}})).encode())
    (found,) = check_together([template, read(CHILD, base_yaml=BASE + "  retries: 5")])
    assert (found.file, found.line, found.code) == ("base.yaml", 3, "template-constraint")


def test_every_base_is_read_as_the_owner_that_the_job_itself_names():
    asked = []

    def source(name, owner):
        asked.append((name, owner))
        return (BASE if name == "top.yaml" else "spec: {extends: top.yaml, owner: root}").encode()

    (manifest,) = read_manifests("j.yaml", job_text("extends: mid.yaml\nowner: ada").encode(), source).manifests
    assert (asked, manifest.document["spec"]["owner"]) == ([("mid.yaml", "ada"), ("top.yaml", "ada")], "ada")


def test_a_request_cannot_name_a_base():
    with pytest.raises(UserError, match="cannot be read"):
        validated(job(extends=__file__))


def test_an_endless_chain_and_too_many_uses_are_refused(monkeypatch):
    endless = read_manifests("j.yaml", CHILD.encode(), lambda name, owner: b"spec: {extends: deeper/base.yaml}")
    assert [one.message for one in endless.diagnostics] == ["the job has more than 16 bases"]
    monkeypatch.setattr(bases, "MAX_VALUES", 20)
    assert problems(text_of(CHILD, CHILD), base_yaml=BASE) == []
    assert [code for _, _, code in problems(text_of(CHILD, CHILD, CHILD), base_yaml=BASE)] == ["limit"]


@pytest.mark.parametrize(
    ("text", "alone"), [(BASE, "unused-base"), (f"apiVersion: orchestrator/v1\nkind: Job\n{BASE}", "missing-field")]
)
def test_a_base_defines_nothing_and_has_no_fault_while_a_job_extends_it(text, alone):
    base = read_manifests("base.yaml", text.encode())
    assert [one.code for one in with_used_bases_cleared({"base": base})["base"].diagnostics] == [alone]
    used = with_used_bases_cleared({"base": base, "job": read(CHILD, base_yaml=text)})["base"]
    assert (used.manifests, used.diagnostics, used.may_be_base) == ([], [], False)
    strangers = replace(read(CHILD, base_yaml=text), owner="eve")
    assert with_used_bases_cleared({"base": base, "job": strangers})["base"].may_be_base


def test_following_the_hint_about_an_anchor_of_another_document_works():
    shared = "{vars: {n: small}, tasks: [{name: t, command: 'echo {{ vars.n }}'}]}"
    large = job_text("<<: *common\nvars: {n: large}")
    (found,) = read(f"x-common: &common {shared}\n{job_text('<<: *common')}---\n{large}").diagnostics
    assert "anchors end with their document" in found.message
    assert "base.yaml, under spec:" in found.help
    assert "extends: base.yaml in place of <<: *common" in found.help
    spec = document_of(large.replace("<<: *common", "extends: base.yaml"), base_yaml=f"spec: {shared}")["spec"]
    assert spec == {"vars": {"n": "large"}, "tasks": [task(command="echo {{ vars.n }}")]}
