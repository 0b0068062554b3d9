"""Which notices the core saves, on a virtual clock."""

import pytest

from orchestrator.core.engine.inputs import NoticesSettled
from orchestrator.hpcpack.elements import Element
from orchestrator.hpcpack.notifying import notify_of
from orchestrator.manifest.together import check_together
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.messages import Ending
from orchestrator.notify.messages import FailureLog, Site, compose
from tests.support.manifests import cluster, job, job_template, node, read, task, template
from tests.support.supervised_rig import Faults, SupervisedRig

JOB_EVENTS = ["Started", "Finished", "Failed", "Canceled", "FirstFailure", "Recovered", "Missed", "EditRefused"]
MAIL = {"email": {"host": "mail.example.org", "from": "batch@example.org", "domains": ["example.org"]}}
CHANNELS = {"hook": {"webhook": {"url": "https://example.org/hook"}}, "Mail": MAIL}
EVERYTHING = [{"when": JOB_EVENTS, "channel": "hook"}]


@pytest.fixture
def rig(rig):
    rig.put(cluster(channels=CHANNELS, timezone="UTC"))
    return rig


def told(rig):
    """Returns the events of the notices that are owed, and counts them as delivered."""
    notices = rig.store.notices()
    rig.core.handle(rig.now, NoticesSettled(notices, []))
    rig.commit()
    return [notice.occurrence.event for notice in notices]


def reasons(rig):
    return [event.reason for _, event in rig.store.events()]


def test_a_run_tells_of_its_start_once_and_of_its_end(rig):
    rig.put(job("j", task(sweep="1-3"), notify=EVERYTHING))
    assert told(rig) == ["Started"]
    rig.advance(1)
    rig.do("Hold", "j")
    rig.drain()
    rig.do("Resume", "j")
    rig.drain()
    assert told(rig) == ["Finished"]
    rig.restart()
    assert told(rig) == []


def test_the_first_failure_for_good_is_told_once_and_names_its_item(rig):
    samples = {"values": [{"id": name, "n": "1"} for name in "ABC"], "key": "id"}
    rig.put(job("j", task(sweep=samples, retries=1), task("u"), notify=EVERYTHING))
    told(rig)
    rig.advance(1)
    rig.fail("j/t/2")
    assert told(rig) == []
    rig.fail("j/t/2")
    (notice,) = rig.store.notices()
    assert [(one.label, one.item, one.attempt) for one in notice.occurrence.job.failures] == [("t/2", "B", 2)]
    assert told(rig) == ["FirstFailure"]
    rig.restart()
    rig.drain(failing=["j/t/3", "j/u"])
    (notice,) = rig.store.notices()
    assert [one.label for one in notice.occurrence.job.failures] == ["t/2", "t/3", "u"]
    assert (notice.occurrence.job.counts.failed, told(rig)) == (3, ["Failed"])


@pytest.mark.parametrize(
    ("when", "expected"), [(["FirstFailure", "Failed"], "Failed"), (["FirstFailure"], "FirstFailure")]
)
def test_a_failure_that_ends_the_job_is_told_once(rig, when, expected):
    rig.put(job(notify=[{"when": when, "channel": "hook"}]))
    rig.fail("j/t")
    assert told(rig) == [expected]


def test_a_cancel_and_a_refused_edit_are_told(rig):
    rig.put(job(notify=EVERYTHING))
    told(rig)
    rig.advance(1)
    rig.put(job(notify=EVERYTHING, priority="Whenever"))
    assert told(rig) == ["EditRefused"]
    rig.do("Cancel", "j")
    rig.let_stops_happen()
    assert told(rig) == ["Canceled"]


def test_a_schedule_tells_of_a_missed_time_and_of_its_first_success_after_a_failure(rig):
    rules = [{"when": ["Failed", "Recovered", "Missed"], "channel": "hook"}]
    rig.put(job(schedule={"cron": "0 * * * *"}, notify=rules))
    seen = []
    for outcome in ("succeed", "fail", "cancel", "overrun", "succeed"):
        rig.advance(3600)
        if outcome == "overrun":
            rig.advance(3600)
        if outcome == "cancel":
            rig.do("Cancel", "j")
        rig.drain(failing=["j/t"] if outcome == "fail" else [])
        seen.append(told(rig))
    assert seen == [[], ["Failed"], [], ["Missed", "Recovered"], []]


def test_turning_notifications_on_tells_nothing_of_the_past(make_rig):
    rig = make_rig()
    rig.put(job("old"), job("running"), path="jobs.yaml")
    rig.runner.end(rig.processes[0], Ending.FAILED)
    rig.put("kind: Job\nspec: 3", path="bad.yaml")
    rig.advance(7200)
    when = [*JOB_EVENTS, "Late", "FileInvalid"]
    rig.put(cluster(channels=CHANNELS, notify=[{"when": when, "channel": "hook"}]))
    rig.put(job("old", notify=EVERYTHING, deadline="1h"), job("running", notify=EVERYTHING), path="jobs.yaml")
    rig.restart()
    assert (rig.state("old")[0], rig.conditions("old"), told(rig)) == ("Failed", ["Late"], [])


def test_a_template_gives_rules_and_nobody_is_told_twice(rig):
    def rule(*to):
        return {"when": ["Finished"], "channel": "MAIL", "to": [f"{name}@example.org" for name in to]}

    rig.put(
        cluster(channels=CHANNELS, notify=[rule("ops", "ada")]),
        job_template("default", defaults={"notify": [rule("ada")]}),
    )
    rig.put(job())
    rig.drain()
    first, second = rig.store.notices()
    assert (first.to, second.to) == (["ada@example.org"], ["ops@example.org"])
    assert first.occurrence.id == second.occurrence.id


def test_the_cluster_tells_of_lost_nodes_invalid_files_and_held_removals(rig):
    rules = [{"when": ["NodeLost", "FileInvalid", "RemovalHeld"], "channel": "hook"}]
    rig.put(cluster(channels=CHANNELS, notify=rules, pruneDelay=0))
    rig.join("far")
    rig.lose("far")
    assert told(rig) == ["NodeLost"]
    rig.put(job("a", priority="Whenever", retries="many"))
    assert told(rig) == ["FileInvalid"]
    rig.put(*(job(f"j{number}", desiredState="Held") for number in range(12)), path="many.yaml")
    rig.remove("many.yaml")
    rig.advance(10)
    assert set(told(rig)) == {"RemovalHeld"}


def test_an_idle_workstation_that_is_switched_off_is_no_news(rig):
    rig.put(cluster(channels=CHANNELS, notify=[{"when": ["NodeLost"], "channel": "hook"}]))
    rig.put(
        template(availability={"userActivity": {"inputIdleFor": "5m"}}), node("desk", local=False, template="desks")
    )
    assert rig.faults() == []
    rig.join("desk")
    rig.lose("desk")
    assert told(rig) == []


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"channel": "hok"}, 'the Cluster has no channel "hok"'),
        ({"channel": "mail"}, 'the e-mail channel "mail" needs a recipient'),
        ({"channel": "mail", "to": "a@example.com"}, 'the channel "mail" does not deliver to a@example.com'),
        (
            {"channel": "mail", "to": "a%example.com@example.org"},
            '"a%example.com@example.org" is not an e-mail address',
        ),
        ({"channel": "mail", "to": ["a@example.org\nBcc: b"]}, '"a@example.org\nBcc: b" is not an e-mail address'),
    ],
)
def test_a_rule_that_cannot_be_followed_is_refused_everywhere(rig, rule, message):
    document = job(notify=[{"when": ["Failed"], **rule}])
    (problem,) = check_together([read(document)], cluster=cluster(channels=CHANNELS))
    assert (problem.severity, problem.message) == ("error", message)
    for give in (rig.submit, rig.run):
        with pytest.raises(UserError) as refusal:
            give(document)
        assert refusal.value.message == message
    rig.put(document)
    assert (rig.faults(), rig.store.jobs()) == ([message], [])


def test_a_job_goes_on_when_its_channel_is_removed_and_says_that_nobody_was_told(rig):
    rig.put(job(notify=[{"when": ["Finished"], "channel": "hook"}]))
    rig.put(cluster(channels={"mail": MAIL}))
    rig.restart()
    rig.drain()
    assert (rig.state()[0], rig.faults(), told(rig), reasons(rig)[-1]) == ("Finished", [], [], "NotDelivered")


def test_a_template_with_an_unknown_channel_is_reported_and_stays_in_force(rig):
    rig.put(job_template("default", defaults={"priority": "Lowest", "notify": [{"when": ["Failed"], "channel": "x"}]}))
    rig.put(job())
    assert (rig.faults(), rig.status()["priority"]) == (['the Cluster has no channel "x"'], 0)


def test_a_notice_that_is_given_up_leaves_an_event(rig):
    rig.put(job(notify=EVERYTHING))
    rig.core.handle(rig.now, NoticesSettled([], rig.store.notices()))
    rig.commit()
    assert (rig.store.notices(), rig.store.events(1)[-1][1].reason) == ([], "NotDelivered")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"channels": {"a": {}}}, "needs one kind"),
        ({"channels": {"a": MAIL | {"command": ["x"]}}}, "needs one kind"),
        ({"channels": {"a": MAIL, "A": MAIL}}, "differ only in case"),
        ({"channels": {"a": {"email": MAIL["email"] | {"user": "u"}}}}, "both user and passwordFile"),
        ({"channels": {"a": {"webhook": {"url": "file:///etc/passwd"}}}}, "not an HTTP address"),
        ({"url": "https://batch.example.org/?token=abc"}, "no token"),
        ({"notify": [{"when": ["NodeLost"], "channel": "a"}]}, 'no channel "a"'),
    ],
)
def test_a_clusters_mistakes_are_named(spec, words):
    (problem,) = read(cluster(**spec)).diagnostics
    assert problem.severity == "error" and words in problem.message


def test_a_job_cannot_ask_for_the_clusters_events():
    (problem,) = read(job(notify=[{"when": ["NodeLost"], "channel": "hook"}])).diagnostics
    assert 'cannot be "NodeLost"' in problem.message


def test_a_job_says_that_nobody_was_told_when_the_last_channel_is_removed(rig):
    rig.put(job(notify=[{"when": ["Finished"], "channel": "hook"}]))
    rig.put(cluster())
    rig.drain()
    assert reasons(rig)[-1] == "NotDelivered"


def test_a_failure_from_before_the_first_channel_was_the_first_failure(make_rig):
    rig = make_rig()
    rig.put(job("j", task("a"), task("b"), task("c")))
    rig.fail("j/a")
    rig.put(cluster(channels=CHANNELS, notify=[{"when": ["FirstFailure"], "channel": "hook"}]))
    rig.fail("j/b")
    assert told(rig) == []


def test_trying_out_a_new_schedule_tells_of_no_cancel(rig):
    rig.put(job(schedule={"cron": "0 3 * * *"}, notify=EVERYTHING))
    rig.do("Rerun", "j")
    assert told(rig) == ["Started"]
    rig.advance(1)
    rig.do("Rerun", "j")
    rig.let_stops_happen()
    assert "Canceled" in told(rig)


def test_a_requeued_job_tells_of_its_next_first_failure_and_end(rig):
    rig.put(job("j", task(sweep="1-2"), notify=EVERYTHING))
    rig.advance(1)
    rig.drain(failing=["j/t/1", "j/t/2"])
    assert told(rig) == ["Started", "FirstFailure", "Failed"]
    rig.do("Requeue", "j")
    rig.drain(failing=["j/t/1"])
    assert told(rig) == ["FirstFailure", "Failed"]


@pytest.mark.parametrize("has_ended", [False, True])
def test_an_edit_of_rules_or_the_deadline_outdates_and_restarts_nothing(rig, has_ended):
    rig.put(job("j", task(sweep="1-3")))
    rig.end("j/t/1")
    if has_ended:
        rig.drain()
    rig.advance(1)
    rig.put(job("j", task(sweep="1-3"), notify=EVERYTHING, deadline="1h"))
    rig.drain()
    assert (len(rig.starts), rig.conditions(), told(rig)) == (3, [], [] if has_ended else ["Finished"])


@pytest.mark.parametrize("culprit", ["job", "node"])
def test_a_quarantine_is_told_as_trouble(make_rig, monkeypatch, culprit):
    faults = Faults(monkeypatch)
    rig = make_rig(SupervisedRig, cores=2)
    rig.put(cluster(channels=CHANNELS, notify=[{"when": ["ControllerTrouble"], "channel": "hook"}]))
    rig.put(node("a"), node("b"), job())
    faults.plant(*{"job": ("review", "j"), "node": ("node", "a")}[culprit])
    rig.restart()
    assert [notice.occurrence.kind.lower() for notice in rig.store.notices()] == [culprit]
    faults.planted.clear()
    rig.restart()


@pytest.mark.parametrize(
    "written",
    [
        "a@example.org b@example.org",
        "Ada Lovelace <a@example.org>; b@example.org",
        'a@example.org, "Babbage, B." <b@example.org>',
        "<a@example.org>,B<b@example.org>",
    ],
)
def test_hpc_packs_addresses_may_have_names(written):
    element = Element("Job")
    element.put("NotifyOnStart", "true")
    element.put("EmailAddress", written)
    assert notify_of(element, "mail")[0]["to"] == ["a@example.org", "b@example.org"]


def test_items_that_fail_for_their_requests_are_told_of_and_do_not_hide_a_later_ones_log(rig):
    rig.put(job("j", task(sweep={"values": [64, "NA", 1]}, cores="{{ item }}"), notify=EVERYTHING))
    messages = {notice.occurrence.event: notice.occurrence.message for notice in rig.store.notices()}
    assert "needs 64 cores" in messages["FirstFailure"]
    told(rig)
    rig.fail("j/t/3")
    (notice,) = rig.store.notices()
    site = Site("lab", None, "UTC")
    log = FailureLog("exited with code 1", "node", "stderr", [])
    text = compose([notice.occurrence], {notice.occurrence.id: log}, [], site).text
    assert "t/1 (64): NeverFits\n  t/2 (NA): InvalidRequest" in text
    assert "t/3 (1) exited with code 1" in text
