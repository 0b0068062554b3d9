"""`os` and `allowedOwners`: which nodes a job gets, and what `explain` says of the others."""

import pytest

from orchestrator.model.spec.systems import System
from orchestrator.views.nodes import node_views
from tests.support.manifests import job, node, task, template

DESKS = template(nodes="pc*", allowedOwners="*", pathMap={"/srv": r"\\files\srv"})


@pytest.fixture
def mixed(make_rig):
    rig = make_rig(cores=1)
    rig.put(DESKS)
    rig.join("pc", os=System.WINDOWS, account=r"LAB\farm")
    return rig


def verdicts(rig, name="j"):
    return {one["name"]: (one["reason"], one["message"]) for one in rig.explain(name)["nodes"]}


def nodes_used(rig):
    return sorted((attempt.node, attempt.task_id) for attempt in rig.world.attempts.values())


@pytest.mark.parametrize(
    ("fields", "nodes"), [({}, ["node"]), ({"os": "Windows"}, ["pc"]), ({"os": "Any"}, ["node", "pc"])]
)
def test_a_job_runs_only_on_its_system_which_is_linux_by_default(mixed, fields, nodes):
    mixed.put(job("j", task(sweep="1-4"), **fields))
    assert [name for name, _ in nodes_used(mixed)] == nodes


def test_short_sub_tasks_of_a_mixed_job_are_not_granted_ahead_to_the_other_system(mixed):
    tasks = task("linux", sweep="1-50"), task("windows", os="Windows")
    mixed.put(job("j", *tasks, resources={"min": 2}))
    assert nodes_used(mixed) == [("node", 1), ("pc", 2)]
    mixed.end("j/windows")
    while mixed.running:
        assert set(nodes_used(mixed)) == {("node", 1)}
        mixed.end(mixed.running[0])
    assert mixed.state()[0] == "Finished"


def test_explain_names_the_system(mixed):
    mixed.put(job("j", task(sweep="1-4")))
    assert verdicts(mixed)["pc"] == ("WrongOS", "runs Windows, and the job needs Linux")
    mixed.put(job("both", task("first", os="Windows", cores=2), task("second", dependsOn="first")))
    assert verdicts(mixed, "both")["node"] == ("WrongOS", "runs Linux, and the job needs Windows")


def test_a_windows_job_waits_for_a_windows_node(rig):
    rig.put(DESKS, job(os="Windows"), path="all.yaml")
    assert rig.state() == ("Queued", "NeverFits")
    assert "needs 1 core on Windows, but node runs Linux" in rig.explain()["message"]
    rig.join("pc", os=System.WINDOWS)
    assert nodes_used(rig) == [("pc", 1)]


def test_a_change_of_system_outdates_nothing_and_reaches_the_nodes(mixed):
    mixed.put(job("j", task(sweep="1-5"), onChange="Rerun"))
    mixed.advance(5)
    mixed.end("j/t/1")
    mixed.put(job("j", task(sweep="1-5"), onChange="Rerun", os="Any"))
    assert mixed.running == ["j/t/2", "j/t/3"]
    mixed.end("j/t/2")
    assert [held.definition.program.os for held in mixed.runner.running] == [System.ANY]


def test_a_linux_container_does_not_keep_the_rest_of_its_job_off_windows(mixed):
    mixed.put(job("j", task("boxed", container={"image": "a"}), task("plain", os="Windows")))
    assert ("pc", 2) in nodes_used(mixed)


def test_a_windows_node_takes_nobody_until_it_is_told_whom(rig):
    rig.join("pc", os=System.WINDOWS)
    rig.put(job(os="Windows"))
    assert verdicts(rig)["pc"] == ("OwnerNotAllowed", "does not have ada among its allowedOwners")
    rig.put(template(nodes="pc", allowedOwners=["bob", "a?a"]))
    assert rig.running == ["j/t"]


def test_a_nodes_own_owners_replace_its_templates(mixed):
    mixed.put(node("pc", local=False, allowedOwners="bob"))
    mixed.put(job(os="Windows"))
    assert mixed.running == []


def test_one_owners_refusal_is_not_held_against_another_with_the_same_job(rig):
    rig.owners["second.yaml"] = "bob"
    rig.put(job("first", os="Windows"))
    rig.put(job("second", os="Windows"))
    rig.put(template(nodes="pc", allowedOwners="bob"))
    rig.join("pc", os=System.WINDOWS)
    assert rig.running == ["second/t"]


def test_a_node_shows_its_system_account_owners_and_map(mixed):
    shown = {one.name: one.status.as_data() for one in node_views(mixed.store, has_controller=True)}
    fields = ("os", "account", "allowedOwners", "pathMap")
    assert [shown["node"][field] for field in fields] == ["Linux", None, None, {}]
    assert [shown["pc"][field] for field in fields] == ["Windows", r"LAB\farm", ["*"], {"/srv": r"\\files\srv"}]


def test_a_windows_node_is_not_in_hpc_packs_group_of_linux_nodes(mixed):
    mixed.put(job("j", task(sweep="1-4"), os="Any", nodeGroups="LinuxNodes"))
    assert [name for name, _ in nodes_used(mixed)] == ["node"]
    assert verdicts(mixed)["pc"][0] == "WrongGroup"
