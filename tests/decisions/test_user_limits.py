"""The Cluster's limits on what each user holds and queues."""

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.messages import Ending
from tests.support.manifests import cluster, document_of, job, job_template, node, read, task
from tests.support.rig import ROOT

MANY = task(sweep="1-999")
AT_LIMIT = ("Queued", "UserLimit")
NOT_ADMITTED = ("Submitted", "UserLimit")


@pytest.fixture
def rig(make_rig):
    return make_rig(cores=8, gpus=4)


def limit(rig, users=None, scheduling=None, **default):
    return rig.put(cluster(scheduling={"limits": {"default": default, "users": users or {}}} | (scheduling or {})))


def turn_over(rig):
    for held in rig.processes:
        held.runner.end(held, Ending.SUCCEEDED)
    rig.exchange()


@pytest.mark.parametrize("scheduling", [{}, {"mode": "Balanced"}, {"order": "FairShare"}, {"shrink": False}], ids=str)
def test_a_users_jobs_hold_no_more_cores_together_than_the_limit(rig, scheduling):
    limit(rig, cores=3, scheduling=scheduling)
    rig.submit(job("one"))
    rig.submit(job("sweep", MANY))
    rig.submit(job("other", MANY), "bob")
    assert (rig.cores("one"), rig.cores("sweep"), rig.cores("other")) == (1, 2, 3)
    assert rig.explain("sweep")["message"].endswith("it cannot grow, as ada has a limit of 3 cores")
    rig.end("one/t")
    assert rig.cores("sweep") == 3


@pytest.mark.parametrize(
    ("limits", "work", "message"),
    [
        ({"cores": 3}, task(cores=2), "waits, as it would take ada over the limit of 3 cores"),
        ({"gpus": 1}, task(gpus=1), "waits, as it would take ada over the limit of 1 GPU"),
        ({"runningJobs": 1}, task(), "waits, as ada is at the limit of 1 running job"),
    ],
    ids=str,
)
def test_a_job_at_a_limit_waits_and_does_not_hold_up_another_users_job_of_the_same_shape(rig, limits, work, message):
    limit(rig, {"root": {"cores": 8}}, {"backfill": "None"}, **limits)
    rig.submit(job("gate", task(cores=8)), "root")  # so that all three are looked at in one pass
    for name, user in (("a", "ada"), ("b", "ada"), ("c", "bob")):
        rig.submit(job(name, work), user)
    rig.end("gate/t")
    assert (rig.running, rig.state("b"), rig.status("b")["message"]) == (["a/t", "c/t"], AT_LIMIT, message)
    assert [other["name"] for other in rig.explain("b")["inTheWay"]] == ["a"]
    rig.restart()
    assert rig.state("b") == AT_LIMIT
    rig.end("a/t")
    assert rig.running == ["c/t", "b/t"]


def test_it_reserves_nothing_and_uses_up_none_of_backfills_look_ahead(rig):
    limit(rig, {"ada": {"runningJobs": 1}}, {"backfillLookAhead": 1})
    rig.submit(job("a", task(cores=4), runTime="1h"))
    rig.submit(job("limited", task(cores=8)))
    rig.submit(job("first"), "bob")
    rig.end("first/t")
    rig.submit(job("wide", task(cores=8)), "bob")
    rig.submit(job("limited2"))
    rig.submit(job("short", runTime="1m"), "bob")
    assert rig.running == ["a/t", "short/t"]


def test_it_preempts_for_no_more_than_the_limit_allows(rig):
    limit(rig, {"bob": {"runningJobs": 2, "cores": 3}}, {"preemption": "TaskLevel"})
    rig.submit(job("low", MANY))
    offers = [document_of(job(f"high{n}", task(sweep="1-2"), priority="Highest")) for n in range(4)]
    rig.command(commands.Submit([commands.SubmittedManifest(offer, ROOT) for offer in offers]), "bob")
    assert sum(held.stop_grace is not None for held in rig.processes) == 3
    rig.let_stops_happen()
    assert [rig.cores(name) for name in ("low", "high0", "high1", "high2")] == [5, 2, 1, 0]


def test_a_users_own_entry_overrides_the_default_field_by_field(rig):
    limit(rig, {"ada": {"cores": "Unlimited"}, "bob": {"cores": 2}}, cores=1, runningJobs=1)
    for name, user in (("b", "bob"), ("c", "cy"), ("a", "ada"), ("a2", "ada")):
        rig.submit(job(name, task(sweep="1-4")), user)
    assert [rig.cores(name) for name in ("a", "a2", "b", "c")] == [4, 0, 2, 1]


@pytest.mark.parametrize(
    ("limits", "spec", "message"),
    [
        ({"cores": 3}, {"tasks": [task(cores=4)]}, "it needs 4 cores at once, but ada has a limit of 3 cores"),
        ({"cores": 3}, {"exclusive": True}, "it needs 8 cores at once, but ada has a limit of 3 cores"),
        ({"cores": 3}, {"resources": {"min": 5}}, "it needs 5 cores at once, but ada has a limit of 3 cores"),
        ({"cores": 3}, {"tasks": [task(cores=99)]}, "it needs 99 cores at once, but ada has a limit of 3 cores"),
        ({"gpus": 0}, {"tasks": [task(gpus=1)]}, "it needs 1 GPU at once, but ada has a limit of 0 GPUs"),
        ({"runningJobs": 0}, {}, "it can never start, as ada has a limit of 0 running jobs"),
    ],
    ids=str,
)
def test_a_job_that_can_never_fit_under_a_limit_says_so(rig, limits, spec, message):
    limit(rig, {"ada": limits})
    rig.submit(job("j", **spec))
    rig.submit(job("other", task(cores=8)), "bob")
    assert (rig.running, rig.state(), rig.status()["message"]) == (["other/t"], ("Queued", "NeverFits"), message)
    assert rig.explain()["estimatedStart"] == "never"
    assert "scheduling.limits" in rig.explain()["help"]


def test_raising_the_limit_lets_it_start_and_its_narrow_tasks_run_meanwhile(rig):
    limit(rig, cores=3)
    rig.submit(job("j", task("wide", cores=4), task("narrow")))
    assert rig.drain() == ["j/narrow"]
    assert rig.state() == ("Queued", "NeverFits")
    limit(rig, cores=4)
    assert rig.running == ["j/wide"]


def test_an_exclusive_job_takes_a_node_that_is_within_the_limit(rig):
    limit(rig, cores=3)
    rig.put(node("large", cores=6), node("small", cores=2))
    rig.submit(job("j", exclusive=True))
    assert rig.placed == {"j/t": "small"}


def test_a_sub_task_whose_own_request_is_over_the_limit_fails_and_the_rest_run(rig):
    limit(rig, cores=3)
    rig.submit(job("j", task(sweep="1-4", cores="{{ 5 - index }}")))
    assert sorted(rig.drain()) == ["j/t/2", "j/t/3", "j/t/4"]
    assert rig.outcomes()["t/1"] == ("Failed", "OverJobLimit")


@pytest.mark.parametrize("duration", [1.0, 0.01], ids=["long", "granted ahead"])
def test_a_lowered_limit_stops_nothing_and_is_reached_as_sub_tasks_end(rig, duration):
    rig.task_duration = duration
    rig.submit(job("j", task(sweep="1-9999")))
    turn_over(rig)
    limit(rig, cores=2)
    assert (len(rig.running), [held for held in rig.processes if held.stop_grace is not None]) == (8, [])
    for _ in range(60):  # 50 rounds of the short ones have been granted ahead
        turn_over(rig)
    assert (len(rig.running), rig.cores()) == (2, 2)


def test_a_job_uses_its_idle_core_again_as_soon_as_another_has_brought_their_owner_within_the_limit(rig):
    rig.submit(job("other", task(cores=4)))
    rig.submit(job("j", MANY, task("server", type="Service"), resources={"max": 4}))
    limit(rig, cores=6)
    rig.end("j/t/1")
    assert ("j/t/5" in rig.running, rig.cores()) == (False, 4)  # the core stays until its Service has stopped
    rig.end("other/t")
    assert "j/t/5" in rig.running


def test_one_jobs_end_does_not_rewrite_all_that_wait_at_the_limit(rig):
    limit(rig, {"ada": {"runningJobs": 1}})
    rig.put(*(job(f"j{number:02}") for number in range(30)))
    rig.submit(job("urgent", task(cores=8), priority="Highest"), "bob")
    before = {record.id: record for record in rig.store.jobs()}
    rig.end("j00/t")
    assert [record.name for record in rig.store.jobs() if record != before[record.id]] == ["j00", "j01", "urgent"]
    assert rig.state("j01") == ("Queued", "WaitingForResources")
    assert rig.explain("j02")["message"] == "waits, as other jobs are in line for what is left of ada's limits"


@pytest.mark.parametrize("command", ["Cancel", "Hold"])
def test_the_next_job_stops_blaming_the_limit_when_the_one_in_line_for_it_leaves_the_queue(rig, command):
    limit(rig, {"ada": {"runningJobs": 1}})
    rig.put(*map(job, "abcd"))
    rig.submit(job("urgent", task(cores=8), priority="Highest"), "bob")
    rig.end("a/t")
    rig.do(command, "b")
    assert (rig.state("c"), rig.state("d")) == (("Queued", "WaitingForResources"), AT_LIMIT)


def test_the_job_that_stops_blaming_the_limit_is_the_first_in_the_queue(rig):
    limit(rig, {"ada": {"runningJobs": 1}})
    rig.put(job("a"), job("b"), job("c", priority="AboveNormal", desiredState="Held"))
    rig.do("Resume", "c")
    rig.submit(job("urgent", task(cores=8), priority="Highest"), "bob")
    rig.end("a/t")
    assert (rig.state("b"), rig.state("c")) == (AT_LIMIT, ("Queued", "WaitingForResources"))


@pytest.mark.parametrize(
    "spec", [{"exclusive": True}, {"resources": {"unit": "Node"}}, {"tasks": [task(exclusive=True)]}], ids=str
)
def test_a_job_does_not_reserve_a_whole_node_that_is_over_its_owners_limit(rig, spec):
    limit(rig, {"ada": {"cores": 3}})
    rig.put(node("large", cores=6), node("small", cores=2))
    rig.submit(job("busy", requestedNodes="small", runTime="1h"), "bob")
    rig.submit(job("j", **spec))
    assert rig.core.explain(rig.now, "j", "root").starts_at == rig.now.wall + 3600
    rig.submit(job("later"), "bob")
    assert rig.placed == {"busy/t": "small", "later/t": "large"}


class TestQueuedJobs:
    @pytest.fixture
    def rig(self, make_rig):
        return make_rig(cores=1)

    def test_a_submit_beyond_the_limit_is_refused_whole(self, rig):
        limit(rig, queuedJobs=2)
        rig.submit(job("running"))
        rig.submit(job("a"))
        offers = [commands.SubmittedManifest(document_of(job(name)), ROOT) for name in "bc"]
        with pytest.raises(
            UserError, match="ada has 1 queued job and a limit of 2, so 2 more jobs cannot be submitted"
        ):
            rig.command(commands.Submit(offers))
        rig.submit(job("b"))
        with pytest.raises(UserError, match="ada has 2 queued jobs"):
            rig.submit(job("c", owner="ada"), "root")
        rig.submit(job("theirs"), "bob")
        rig.end("running/t")
        rig.submit(job("c"))
        assert rig.drain() == ["a/t", "b/t", "theirs/t", "c/t"]

    def test_submits_that_arrive_in_one_batch_are_all_counted(self, rig):
        limit(rig, queuedJobs=1)
        first, second = (commands.Submit([commands.SubmittedManifest(document_of(job(n)), ROOT)]) for n in "ab")
        rig.core.command(rig.now, first, "ada")
        with pytest.raises(UserError, match="a limit of 1"):
            rig.command(second)

    def test_manifests_beyond_the_limit_wait_to_be_admitted_in_their_order(self, rig):
        limit(rig, queuedJobs=2)
        steps = rig.put(*map(job, "abcde"))
        assert steps[-1].message.endswith("it waits to be admitted, as ada is at the limit of 2 queued jobs")
        waiting = ("Queued", "WaitingForResources")
        for _ in range(2):
            assert [rig.state(name) for name in "bcde"] == [waiting, waiting, NOT_ADMITTED, NOT_ADMITTED]
            rig.restart()
        assert rig.drain() == [f"{name}/t" for name in "abcde"]

    def test_canceling_a_queued_job_or_lifting_the_limit_lets_others_in(self, rig):
        limit(rig, queuedJobs=1)
        rig.put(*map(job, "abcd"))
        rig.do("Cancel", "b")
        assert (rig.state("c")[0], rig.state("d")) == ("Queued", NOT_ADMITTED)
        limit(rig)
        assert rig.state("d")[0] == "Queued"

    @pytest.mark.parametrize("is_child_first", [True, False])
    def test_the_parents_of_an_admitted_job_are_let_in_so_that_they_never_wait_for_each_other(
        self, rig, is_child_first
    ):
        limit(rig, queuedJobs=1)
        family = [job("child", dependsOn="parent"), job("parent", dependsOn="first"), job("first")]
        if is_child_first:
            rig.put(*family)
        else:
            rig.put(job("child", desiredState="Held"))
            rig.put(*family[1:])
            rig.put(family[0])
        assert rig.drain() == ["first/t", "parent/t", "child/t"]

    @pytest.mark.parametrize("lender", ["default", "farm"])
    def test_manifests_count_towards_the_owner_that_their_template_gives_them(self, rig, lender):
        limit(rig, {"render": {"queuedJobs": 1}})
        rig.put(
            *(job_template(name, defaults={"owner": "render"} if name == lender else {}) for name in {lender, "farm"})
        )
        rig.put(*(job(name, template="farm") for name in "abc"))
        for _ in range(2):
            assert (rig.state("b")[0], rig.state("c")) == ("Queued", NOT_ADMITTED)
            assert [other["name"] for other in rig.explain("c")["inTheWay"]] == ["b"]
            rig.restart()
        assert rig.drain() == ["a/t", "b/t", "c/t"]

    def test_a_submit_is_refused_by_the_limit_of_the_owner_that_its_template_gives_it(self, rig):
        limit(rig, {"render": {"queuedJobs": 1}})
        rig.put(job_template("farm", defaults={"owner": "render"}))
        first, second = (
            commands.Submit([commands.SubmittedManifest(document_of(job(n, template="farm")), ROOT)]) for n in "ab"
        )
        rig.core.command(rig.now, first, "ada")
        with pytest.raises(UserError, match="render has 1 queued job and a limit of 1"):
            rig.command(second)

    def test_a_held_job_counts_so_explain_does_not_advise_holding_any(self, rig):
        limit(rig, queuedJobs=1)
        rig.put(job("a", desiredState="Held"), job("b"))
        assert rig.state("b") == NOT_ADMITTED
        assert rig.explain("b")["help"].startswith("wait until its owner's queued jobs start, or cancel some;")

    def test_a_run_without_serve_does_not_wait_for_jobs_that_it_would_never_start(self, rig):
        limit(rig, queuedJobs=1)
        rig.put(job("a", desiredState="Held"))
        rig.core.limit_to(set())
        rig.run(job("b"))
        assert rig.running == ["b/t"]

    def test_a_schedule_is_admitted_although_the_queue_is_full(self, rig):
        limit(rig, queuedJobs=1)
        rig.put(job("running"), job("queued"))
        rig.put(job("nightly", schedule={"cron": "0 3 * * *"}))
        assert rig.state("nightly") == ("Queued", "Scheduled")

    def test_a_job_that_waits_for_its_first_scheduled_time_does_not_count(self, rig):
        limit(rig, queuedJobs=1)
        rig.put(job("nightly", schedule={"cron": "0 3 * * *"}), job("now"))
        assert rig.running == ["now/t"]


@pytest.mark.parametrize(
    ("scheduling", "problem"),
    [
        ({"limits": {"default": {"cores": -1}}}, '"-1" is not a limit'),
        ({"limits": {"default": {"cores": "lots"}}}, '"lots" is not a limit'),
        ({"limits": {"users": {"ada": {"jobs": 1}}}}, "jobs"),
        ({"fairShare": {"halfLife": 0}}, "out of range"),
        ({"fairShare": {"users": {"ada": 0}}}, "0"),
        ({"fairShare": {"projects": {"x": 0}}}, "0"),
        ({"order": "Fair"}, "Fair"),
    ],
    ids=str,
)
def test_bad_settings_are_refused(scheduling, problem):
    (diagnostic,) = read(cluster(scheduling=scheduling)).diagnostics
    assert diagnostic.severity == "error"
    assert problem in diagnostic.message
