"""Who may do what. The same with real accounts is in processes/test_users.py."""

import asyncio
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from orchestrator.controller.api.reads import read_for
from orchestrator.controller.api.requests import Requests
from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.commands import SubmittedManifest
from tests.support.manifests import cluster, document_of, job, job_template, node, task, template
from tests.support.rig import ROOT


def put_as(rig, user, document, path):
    rig.owners[path] = user
    return rig.put(document, path=path)


def offer(document):
    return [SubmittedManifest(document_of(document), ROOT)]


@pytest.mark.parametrize("kind", ["Cancel", "Finish", "Requeue", "Rerun", "Hold", "Resume", "Modify"])
def test_only_the_owner_or_an_administrator_changes_a_job(rig, kind):
    rig.put(job())
    with pytest.raises(UserError, match="belongs to ada"):
        rig.do(kind, "j", user="bob")
    rig.put(cluster(admins={"users": "bob"}))
    assert rig.do(kind, "j", user="bob").job_ids


@pytest.mark.parametrize(
    "command",
    [
        commands.RunJobs(offer(job("j", task(command="other")))),
        commands.Submit(offer(job("loose"))),
        commands.Submit(offer(job("new", owner="ada"))),
        commands.RunJobs(offer(cluster())),
        commands.SetNodeState(["node"], "Offline"),
    ],
    ids=["replace", "take a name", "as another", "policy", "node"],
)
def test_what_another_user_may_not_ask(rig, command):
    rig.run(job())
    rig.submit(job("loose"))
    rig.drain()
    with pytest.raises(UserError, match="administrator"):
        rig.command(command, "bob")


@pytest.mark.parametrize("document", [cluster(admins={"users": "ada"}), job_template(), template(), node("n")])
def test_only_an_administrators_file_holds_policy(rig, document):
    put_as(rig, "ada", document, "policy.yaml")
    assert (rig.store.header().cluster, rig.store.config_objects()) == (None, {})
    assert "only an administrator" in rig.faults()[0]


def test_a_group_can_be_made_administrators_and_their_files_then_count(rig):
    put_as(rig, "ada", job_template(), "policy.yaml")
    rig.put(cluster(admins={"groups": "students"}))
    assert (list(rig.store.config_objects()), rig.faults()) == (["JobTemplate/students"], [])


def test_a_users_broken_cluster_holds_up_nobody(rig):
    put_as(rig, "bob", cluster(pruneDelay="soon"), "bob.yaml")
    rig.put(job())
    assert rig.running == ["j/t"]


def test_another_users_file_neither_replaces_a_job_nor_keeps_it_from_its_owner(rig):
    rig.put(job())
    put_as(rig, "bob", job("j", task(command="other")), "a.yaml")
    rig.put(job(priority=7))
    assert (rig.spec()["tasks"], rig.status()["priority"]) == ([task()], 7)
    rig.remove("j.yaml")
    rig.advance(6)
    assert (rig.state()[0], rig.spec()["tasks"]) == ("Canceling", [task()])


@pytest.mark.parametrize("document", [job(desiredState="Canceled"), job("other")], ids=["edited", "without it"])
def test_nor_does_another_users_file_in_the_same_place(rig, document):
    rig.put(job())
    put_as(rig, "bob", document, "j.yaml")
    rig.advance(60)
    assert (rig.state()[0], rig.conditions()) == ("Running", ["ManifestInvalid"])


def test_a_job_keeps_its_first_owner_through_an_administrators_edits_and_reruns(rig):
    rig.put(job())
    put_as(rig, "root", job("j", task(), task("more"), run=2), "j.yaml")
    rig.let_stops_happen()
    rig.do("Rerun", "j", user="root")
    rig.let_stops_happen()
    assert ({held.definition.account for held in rig.starts}, rig.status()["id"]) == ({"ada"}, 3)


def test_an_administrators_file_names_the_owner_and_only_a_new_run_takes_another(rig):
    put_as(rig, "root", job(owner="ada"), "j.yaml")
    rig.do("Hold", "j", user="ada")
    put_as(rig, "root", job(owner="bob"), "j.yaml")
    assert (rig.status()["owner"], "runs as ada" in rig.faults()[0]) == ("ada", True)
    put_as(rig, "root", job(owner="bob", run=2), "j.yaml")
    rig.let_stops_happen()
    assert [held.definition.account for held in rig.starts] == ["ada", "bob"]


def test_a_template_lends_an_account_only_to_jobs_that_stay_under_it(rig):
    rig.put(job_template("render", users="ada", defaults={"owner": "farm"}))
    rig.put(job(template="render"))
    rig.put(job(template="render", priority=7))
    assert (rig.held("j/t").definition.account, rig.status()["priority"]) == ("farm", 7)
    rig.put(job())
    assert (rig.status()["template"], len(rig.faults())) == ("render", 1)
    rig.put(job(run=2))
    rig.let_stops_happen()
    assert rig.held("j/t").definition.account == "ada"


def test_a_lent_account_cannot_get_its_words_run_as_the_submitter(rig):
    rig.put(job_template("render", defaults={"owner": "farm"}))
    put_as(rig, "root", job(template="render"), "j.yaml")
    rig.do("Modify", "j", tasks=[task("planted")], user="farm")
    with pytest.raises(UserError, match="submitted by root"):
        rig.command(commands.RunJobs([SubmittedManifest(document_of(job(run=2)), ROOT, f"{ROOT}/j.yaml")]), "farm")
    rig.drain()
    rig.put(job_template("render"))
    rig.do("Rerun", "j", user="farm")
    assert [(held.label, held.definition.account) for held in rig.processes] == [("j/t", "root")]


def test_a_removed_cluster_that_names_administrators_stays_until_confirmed(rig):
    rig.put(cluster(admins={"users": "bob"}))
    rig.remove("cluster.yaml")
    rig.advance(60)
    assert rig.world.is_admin("bob")


def test_other_peoples_events_do_not_use_up_a_page_of_events(rig):
    rig.put(job("first", desiredState="Held"))
    for name in "abc":
        put_as(rig, "bob", job(name, desiredState="Held"), f"{name}.yaml")
        if name == "b":
            rig.put(job("second", desiredState="Held"))
    newest_two = read_for("ada", False, rig.store, "events", [None, None, 2])
    after_first = read_for("ada", False, rig.store, "events", [None, rig.store.events(1)[-1][0], 2])
    assert [event.name for _, event in newest_two] == ["second", "second"] and after_first == newest_two


@pytest.mark.parametrize(
    "asked", [commands.GetLog(1, 1, 1, 1, "stdout", 0, 10), commands.GetLogEnds(1, 1, 1, 1, [2], "stdout", 10)]
)
def test_a_log_is_refused_to_another_user_who_asks_for_it_by_number(rig, asked):
    rig.put(job())
    loop = SimpleNamespace(store=rig.store, is_admin=AsyncMock(return_value=False))
    requests = Requests(Path(), loop, links=None, filters=None, watcher=None, checkouts=None)
    with pytest.raises(UserError, match="belongs to ada"):
        asyncio.run(requests.answer(asked, "bob"))
