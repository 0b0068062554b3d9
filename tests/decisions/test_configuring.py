"""Jobs that are built up by commands."""

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.commands import SubmittedManifest
from tests.support.manifests import cluster, document_of, job, job_template, node, task, template
from tests.support.rig import ROOT

FOLLOWER = task("b", sweep="1-2", dependsOn=[{"task": "a", "each": True}])


def new(rig, name="j", user="ada"):
    document = job(name) | {"spec": {"tasks": []}}
    return rig.command(
        commands.Submit([SubmittedManifest(document, ROOT)], names_may_repeat=True, is_draft=True), user
    ).job_ids[0]


def add(rig, name, *parents, to="j", **fields):
    return rig.do("AddTask", to, task(name, **fields), list(parents)).task_id


def test_nothing_runs_or_is_filtered_until_it_is_submitted_even_across_a_restart(rig):
    rig.filters["check"] = lambda call: 0
    rig.put(cluster(submissionFilter={"command": "check"}))
    new(rig)
    assert [add(rig, "a"), add(rig, "b", "a")] == [1, 2]
    rig.do("Modify", "j", {"priority": "7"})
    rig.restart()
    assert (rig.state(), rig.running, rig.calls) == (("Configuring", "NotSubmitted"), [], [])
    rig.do("SubmitDraft", "j")
    assert (rig.drain(), len(rig.calls), rig.status()["priority"], rig.status()["overrides"]) == (
        ["j/a", "j/b"],
        1,
        7,
        [],
    )
    with pytest.raises(UserError, match="is Finished, not Configuring"):
        rig.do("SubmitDraft", "j")


def test_a_name_stands_for_every_task_that_has_it_whenever_that_was_added(rig):
    new(rig)
    add(rig, "last", "PART")
    with pytest.raises(UserError, match="no other task has that name"):
        rig.do("SubmitDraft", "j")
    add(rig, "part")
    with pytest.raises(UserError, match="cycle"):
        add(rig, "part", "last")
    add(rig, "part")
    rig.do("SubmitDraft", "j")
    add(rig, "part", "last")
    assert rig.drain() == ["j/part", "j/part--2", "j/last", "j/part--3"]


def test_what_a_copy_would_get_is_already_linked(rig):
    new(rig)
    add(rig, "last", "S", "prep")
    add(rig, "prep", type="NodePrep")
    add(rig, "s")
    add(rig, "s")
    assert (rig.spec()["tasks"][0]["dependsOn"], rig.spec()["tasks"][0]["name"]) == (["s", "s--2"], "last")


def test_its_turn_comes_from_when_it_is_submitted(rig):
    rig.put(job("busy", task(cores=2)))
    new(rig)
    add(rig, "t", cores=2)
    rig.put(job("other", task(cores=2)))
    rig.do("SubmitDraft", "j")
    assert rig.drain() == ["busy/t", "other/t", "j/t"]


def test_no_command_but_submit_lets_it_run_and_its_template_then_applies(rig):
    rig.put(job_template("default", constraints={"priority": {"max": "Normal"}}))
    new(rig)
    with pytest.raises(UserError, match="has no task to run"):
        rig.do("SubmitDraft", "j")
    for command in ("Cancel", "Requeue", "Hold", "Resume"):
        rig.do(command, "j")
    add(rig, "t")
    with pytest.raises(UserError, match="never been submitted"):
        rig.do("Rerun", "j")
    rig.do("Modify", "j", {"priority": "Highest"})
    assert rig.state()[0] == "Configuring"
    rig.do("SubmitDraft", "j")
    assert rig.state() == ("Failed", "RefusedByTemplate")


def test_a_name_that_is_taken_gets_the_id_and_replaces_nothing(rig):
    rig.put(job())
    assert new(rig, user="bob") == 2
    assert (rig.store.metadata(2), rig.status()["id"]) == ({"name": "j-2", "labels": {"hpcpack/name": "j"}}, 1)
    with pytest.raises(UserError, match="come from its manifest"):
        rig.do("Modify", "j", labels={"a": "b"})


def edit(rig, task_id, *parents, user="ada", **fields):
    return rig.do("EditTask", "j", {"command": "true"} | fields, list(parents), task_id, not parents, user=user)


def test_a_task_of_a_draft_keeps_its_id_and_its_children_under_a_new_name_kind_and_range(rig):
    document = job("j", task("a", sweep="1-9"), task("b", dependsOn="a"))
    rig.command(commands.Submit([SubmittedManifest(document_of(document), ROOT)], is_draft=True))
    add(rig, "c", "first")
    edit(rig, 1, name="first", sweep="7-8")
    rig.check_invariants()
    edit(rig, 2, sweep="1-1")
    rig.restart()
    assert [(one.record.id, one.record.name) for one in rig.store.tasks(1)] == [(1, "first"), (2, "b"), (3, "c")]
    assert (rig.store.tasks(1)[0].numbering.index(1), rig.status()["counts"]["queued"]) == (7, 4)
    edit(rig, 2, "c", sweep="1-1")
    rig.do("SubmitDraft", "j")
    assert rig.drain() == ["j/first/7", "j/first/8", "j/c", "j/b/1"]


def test_a_child_keeps_its_links_to_other_tasks_when_a_parent_is_renamed(rig):
    child = task("c", sweep="1-2", dependsOn=["a", {"task": "b", "each": True}])
    document = job("j", task("a"), task("b", sweep="1-2"), child)
    rig.command(commands.Submit([SubmittedManifest(document_of(document), ROOT)], is_draft=True))
    edit(rig, 1, name="first")
    assert rig.spec()["tasks"][2]["dependsOn"] == ["first", {"task": "b", "each": True}]


def test_an_edit_of_a_submitted_task_passes_the_filters(rig):
    rig.filters["check"] = lambda call: 2 if "mine" in str(call.job) else 0
    rig.put(cluster(submissionFilter={"command": "check"}))
    rig.submit(job("j", task("a"), task("b", dependsOn="a")))
    with pytest.raises(UserError, match="refused"):
        edit(rig, 2, command="mine")
    assert rig.spec()["tasks"][1]["command"] != "mine"


def test_an_edit_of_a_submitted_task_passes_the_template_and_spares_work_that_has_begun(rig):
    rig.put(job_template("default", constraints={"retries": {"max": 1}}))
    rig.submit(job("j", task("a"), task("b", dependsOn="a")))
    for task_id, fields, words in [
        (1, {"command": "false"}, "only its labels can change"),
        (2, {"name": "c"}, "only while it is Configuring"),
        (2, {"type": "NodePrep"}, "cannot become a NodePrep"),
        (2, {"retries": 2}, "retries"),
        (3, {}, "there is no task 1.3"),
    ]:
        with pytest.raises(UserError, match=words):
            edit(rig, task_id, **fields)
    edit(rig, 1, labels={"desk": "fx"})
    edit(rig, 2, retries=1)
    assert (rig.drain(), rig.conditions(), rig.spec()["tasks"][1]["retries"]) == (["j/a", "j/b"], [], 1)


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (lambda rig: rig.put(job()), "come from its manifest"),
        (lambda rig: rig.submit(job("j", task("a", sweep="1-2"), FOLLOWER)), "shares its items"),
        (
            lambda rig: rig.command(commands.Submit([SubmittedManifest(job(owner="ada"), ROOT)]), "root"),
            "administrator",
        ),
    ],
)
def test_a_task_is_not_edited_where_that_would_reach_beyond_it(rig, start, words):
    start(rig)
    with pytest.raises(UserError, match=words):
        edit(rig, 1, labels={"a": "b"})


def test_the_built_in_node_groups_give_way_to_a_manifests_own(rig):
    always = {"windows": [{"days": "Mon-Sun", "from": "00:00", "to": "00:00"}]}
    rig.put(node("rack"), node("spare"), node("desk", template="desks"), template(availability=always))
    rig.put(job("j", task(sweep="1-9"), nodeGroups="computenodes"), job("k", nodeGroups="WorkstationNodes"))
    assert (rig.allocation().keys(), rig.allocation("k").keys()) == ({"rack", "spare"}, {"desk"})
    rig.drain()
    rig.put(
        node("rack", groups="ComputeNodes"),
        node("spare"),
        node("desk", template="desks"),
        template(availability=always),
    )
    rig.put(job("later", task(sweep="1-9"), nodeGroups="ComputeNodes"))
    assert rig.allocation("later").keys() == {"rack"}
