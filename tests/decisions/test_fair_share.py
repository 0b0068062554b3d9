"""The order FairShare: how use is counted, who starts, and who gets cores as sub-tasks end."""

import math
import random
from collections import Counter

import pytest

from orchestrator.controller.api.reads import UsersReader
from orchestrator.core.scheduler import queue_order
from orchestrator.model.protocol.messages import Ending
from orchestrator.model.records.fair_tree import FairTree, UseSums
from orchestrator.model.records.recent_use import RecentUse
from orchestrator.views.shares import share_views
from tests.support.manifests import cluster, job, node, task
from tests.support.seeds import seed_count, seeds

ENDLESS = task(sweep="1-1000000")
DAY = 86400


def share_fairly(rig, scheduling=None, **fair_share):
    rig.put(cluster(scheduling={"order": "FairShare", "fairShare": fair_share} | (scheduling or {})))


def use(rig, user, seconds, project=None, **fields):
    """Has a user hold one core, or what `fields` ask for, for so long."""
    rig.submit(job(f"of-{user}", task(**fields), project=project), user)
    rig.advance(seconds)
    rig.end(f"of-{user}/t")


def shares(rig):
    return {(view.project, view.user): view for view in share_views(rig.store, rig.now.wall)}


def core_seconds(rig, user="ada"):
    return shares(rig)["", user].core_hours * 3600


def turn_over(rig, seconds=60):
    """Lets time pass, and then ends every running sub-task at the same instant."""
    rig.advance(seconds)
    for held in rig.processes:
        held.runner.end(held, Ending.SUCCEEDED)
    rig.exchange()


def jobs_running(rig):
    return Counter(label.partition("/")[0] for label in rig.running)


class TestUse:
    def test_it_is_counted_while_it_accrues_and_halves_with_every_half_life(self, rig):
        share_fairly(rig, halfLife="1d")
        rig.submit(job("j", task(cores=2)))
        rig.advance(60)
        assert core_seconds(rig) == pytest.approx(120, rel=1e-3)
        rig.advance(DAY - 60)
        after_a_day = 2 * DAY / math.log(2) / 2
        assert core_seconds(rig) == pytest.approx(after_a_day)
        rig.end("j/t")
        rig.advance(2 * DAY)
        assert core_seconds(rig) == pytest.approx(after_a_day / 4)

    def test_it_is_counted_under_any_order_and_an_exclusive_job_is_charged_its_whole_node(self, rig):
        rig.submit(job("j", exclusive=True))
        rig.advance(100)
        assert core_seconds(rig) == pytest.approx(200, rel=1e-3)

    @pytest.mark.parametrize(("weight", "first"), [(10, "bob"), (0, "ada")])
    def test_a_gpu_counts_as_its_weight_in_cores(self, make_rig, weight, first):
        rig = make_rig(gpus=1)
        share_fairly(rig, gpuWeight=weight)
        use(rig, "ada", 100, gpus=1)
        use(rig, "bob", 500)
        assert next(iter(shares(rig))) == ("", first)

    def test_it_survives_a_restart_and_a_purge(self, rig):
        use(rig, "ada", 100)
        rig.submit(job("long"))
        rig.advance(100)
        rig.store.purge(ended_before=rig.now.wall)
        rig.restart()
        rig.advance(100)
        assert [record.name for record in rig.store.jobs()] == ["long"]
        assert core_seconds(rig) == pytest.approx(300, rel=1e-3)

    def test_cores_that_stood_idle_while_the_controller_was_down_are_not_charged(self, rig):
        rig.submit(job("j", task(sweep="1-9")))
        rig.advance(100)
        rig.load()
        for held in rig.processes:
            held.runner.end(held, Ending.SUCCEEDED)
        rig.now = rig.now._replace(wall=rig.now.wall + 3600, monotonic=rig.now.monotonic + 3600)
        rig.restart()
        assert core_seconds(rig) == pytest.approx(200, rel=0.02)

    @pytest.mark.parametrize("has_rebooted", [False, True])
    def test_nor_is_the_time_since_a_backup_for_a_job_that_ended_soon_after_it(self, rig, has_rebooted):
        use(rig, "ada", 1000)
        rig.submit(job("j", task(cores=2)))
        backup = rig.back_up()
        rig.end("j/t")
        rig.advance(DAY)
        before = core_seconds(rig)
        if has_rebooted:
            rig.reboot()
        rig.restore(backup, is_marked=True)
        assert rig.state() == ("Finished", "Succeeded")
        assert core_seconds(rig) == pytest.approx(before, abs=5)

    def test_nor_is_the_time_for_which_the_machine_was_off(self, rig):
        rig.submit(job("j"))
        rig.reboot()
        rig.now = rig.now._replace(wall=rig.now.wall + DAY, monotonic=5.0)
        rig.restart()
        assert core_seconds(rig) == pytest.approx(0, abs=0.1)

    @pytest.mark.parametrize("jump", [-30 * DAY, 30 * DAY])
    def test_a_jump_of_the_clock_neither_charges_nor_forgives(self, rig, jump):
        rig.submit(job("j"))
        rig.advance(100)
        rig.advance(100, wall=jump)
        assert core_seconds(rig) == pytest.approx(200, rel=1e-3)

    def test_it_goes_to_the_new_project_from_when_a_job_is_moved(self, rig):
        rig.put(job("j", project="Old"))
        rig.advance(100)
        rig.put(job("j", project="New"))
        rig.advance(50)
        seconds = {project: view.core_hours * 3600 for (project, _), view in shares(rig).items()}
        assert seconds == pytest.approx({"old": 100, "new": 50}, rel=1e-3)

    def test_an_account_is_forgotten_once_its_use_has_decayed_away(self, rig):
        share_fairly(rig, halfLife="1h")
        use(rig, "ada", 100)
        rig.advance(8 * DAY)
        assert rig.store.recent_use() == []


class TestOrder:
    @pytest.fixture
    def rig(self, make_rig):
        return make_rig(cores=1)

    def queue_up(self, rig, *jobs):
        rig.submit(job("gate", project="gate"), "root")
        for name, user, fields in jobs:
            rig.submit(job(name, **fields), user)

    def test_the_user_who_has_used_less_goes_first_but_priority_comes_before_that(self, rig):
        share_fairly(rig)
        use(rig, "ada", 600)
        self.queue_up(rig, ("a", "ada", {}), ("b", "bob", {}), ("urgent", "ada", {"priority": "Highest"}))
        assert [rig.explain(name)["position"] for name in ("urgent", "b", "a")] == [1, 2, 3]
        assert rig.drain() == ["gate/t", "urgent/t", "b/t", "a/t"]

    def test_the_default_order_takes_no_notice_of_use_and_an_edit_changes_the_order_at_once(self, rig):
        use(rig, "ada", 600)
        self.queue_up(rig, ("a", "ada", {}), ("b", "bob", {}))
        assert (rig.explain("a")["position"], rig.explain("a")["whyThisPlace"]) == (1, "")
        share_fairly(rig)
        assert rig.explain("a")["position"] == 2

    @pytest.mark.parametrize(
        ("weights", "first"),
        [
            ({}, "b/t"),
            ({"users": {"ada": 3}}, "a/t"),
            ({"projects": {"Lab": {"users": {"ada": 3}}}}, "a/t"),
            ({"users": {"ada": 3}, "projects": {"lab": {"users": {"ada": 1}}}}, "b/t"),
            ({"projects": {"other": {"users": {"ada": 3}}}}, "b/t"),
        ],
        ids=str,
    )
    def test_use_is_set_against_a_users_weight(self, rig, weights, first):
        share_fairly(rig, **weights)
        use(rig, "ada", 600, "lab")
        use(rig, "bob", 300, "LAB")
        self.queue_up(rig, ("a", "ada", {"project": "lab"}), ("b", "bob", {"project": "lab"}))
        assert rig.drain()[1] == first

    @pytest.mark.parametrize(("projects", "first"), [({}, "c/t"), ({"x": 3}, "b/t"), ({"x": {"weight": 3}}, "b/t")])
    def test_users_of_different_projects_go_by_their_projects_alone(self, rig, projects, first):
        share_fairly(rig, projects=projects)
        use(rig, "ada", 600, "x")
        use(rig, "cy", 300, "y")
        self.queue_up(rig, ("b", "bob", {"project": "x"}), ("c", "cy", {"project": "y"}))
        assert rig.drain()[1] == first

    def test_cores_that_come_free_together_are_dealt_out_between_equals(self, make_rig):
        rig = make_rig(cores=6)
        share_fairly(rig, users={"ada": 2})
        rig.submit(job("gate", task(cores=6)), "root")
        for user in ("ada", "bob"):
            for number in range(8):
                rig.submit(job(f"{user}{number}"), user)
        foretold = {name for name in rig.store.job_names() if (rig.explain(name)["position"] or 9) <= 6}
        rig.end("gate/t")
        assert set(jobs_running(rig)) == foretold == {"ada0", "ada1", "ada2", "ada3", "bob0", "bob1"}

    def test_explain_gives_the_share_and_an_estimate_in_the_order_in_force(self, rig):
        share_fairly(rig)
        use(rig, "ada", 600)
        use(rig, "bob", 200)
        rig.submit(job("gate", runTime="1h"), "ada")
        rig.submit(job("a", runTime="1h"), "ada")
        rig.submit(job("b", runTime="2h"), "bob")
        a, b = (rig.core.explain(rig.now, name, "root") for name in "ab")
        assert (a.starts_at - rig.now.wall, b.starts_at - rig.now.wall) == (3 * 3600, 3600)
        assert a.message.startswith("waits behind b (job")
        assert a.why_this_place == "by fair share: ada has 75% of the recent use, and is entitled to 50%"

    @pytest.mark.parametrize("half_life", ["1s", "10m", "7d"])
    def test_the_levels_that_are_kept_between_passes_agree_with_the_stored_use(self, make_rig, half_life):
        rig, chance = make_rig(cores=3), random.Random(1)
        share_fairly(rig, halfLife=half_life, users={"ada": 3}, projects={"x": 2})
        for number in range(25):
            rig.submit(job(f"j{number}", project=chance.choice("xy")), chance.choice(["ada", "bob", "cy"]))
            rig.advance(chance.choice([0, 1, 200, 5000]), wall=chance.choice([None] * 5 + [-DAY, DAY]))
            if chance.random() < 0.6:
                rig.end(chance.choice(rig.running))
            kept = queue_order.in_force(rig.world).tree
            uses = rig.store.recent_use()
            fresh = FairTree(UseSums(kept.settings, uses, rig.now.wall), rig.now.wall, cluster_cores=3)
            for use in uses:
                assert kept.standing(use.account) == pytest.approx(fresh.standing(use.account), abs=1e-6)
            order = queue_order.in_force(rig.world)
            levels = [order.tree.standing(one.account) for one in order.walk().jobs]
            for project in "xy":
                of_users = [round(level.user_level, 6) for level in levels if level.project == project]
                assert of_users == sorted(of_users)

    def test_a_pass_does_not_decay_the_record_of_every_user(self, rig, monkeypatch):
        share_fairly(rig)
        for number in range(20):
            use(rig, f"user{number}", 10)
        self.queue_up(rig, ("a", "ada", {}), ("b", "bob", {}))
        decayed, as_of = set(), RecentUse.as_of
        monkeypatch.setattr(RecentUse, "as_of", lambda use, *when: decayed.add(use.account.owner) or as_of(use, *when))
        rig.advance(10)
        rig.end("gate/t")
        assert (rig.running, decayed) == (["a/t"], {"root"})

    def test_any_user_may_list_the_shares(self, rig):
        share_fairly(rig, {"limits": {"users": {"ada": {"cores": 5}}}}, users={"ada": 3})
        use(rig, "ada", 360)
        rig.submit(job("b"), "bob")
        rig.submit(job("c"), "bob")
        bob, ada = share_views(UsersReader("cy", rig.store), rig.now.wall)
        assert (bob.rank, bob.entitlement, bob.use, bob.cores, bob.running_jobs, bob.queued_jobs) == (
            1,
            0.25,
            0,
            1,
            1,
            1,
        )
        assert (ada.rank, ada.entitlement, ada.use, ada.limits.text) == (2, 0.75, 1, "5 cores")


class TestHandingOver:
    @pytest.fixture
    def rig(self, make_rig):
        return make_rig(cores=8)

    @pytest.mark.parametrize("preemption", ["None", "Graceful", "TaskLevel", "Immediate"])
    def test_a_newcomer_gets_cores_as_a_sweeps_sub_tasks_end_and_none_is_stopped(self, rig, preemption):
        share_fairly(rig, {"preemption": preemption})
        rig.submit(job("old", ENDLESS), "ada")
        rig.advance(3600)
        rig.submit(job("new", ENDLESS), "bob")
        assert jobs_running(rig) == {"old": 8}
        assert all(held.stop_grace is None for held in rig.processes)
        rig.end("old/t/5")
        assert jobs_running(rig) == {"old": 7, "new": 1}

    def test_equals_come_to_run_side_by_side_and_stay_so(self, rig):
        share_fairly(rig)
        rig.submit(job("old", ENDLESS), "ada")
        rig.advance(600)
        rig.submit(job("new", ENDLESS), "bob")
        seen = []
        for _ in range(80):
            turn_over(rig, 30)
            seen.append(jobs_running(rig)["new"])
        assert seen[0] == 8
        assert set(seen[50:]) == {4}

    @pytest.mark.parametrize(
        ("scheduling", "old", "new", "owner"),
        [
            ({"order": "Submitted"}, {}, {}, "bob"),
            ({"shrink": False}, {}, {}, "bob"),
            ({}, {"preemptable": False}, {}, "bob"),
            ({}, {}, {"priority": "Lowest"}, "bob"),
            ({}, {}, {}, "ada"),
        ],
        ids=str,
    )
    def test_when_a_sweep_keeps_its_cores(self, rig, scheduling, old, new, owner):
        share_fairly(rig, scheduling)
        rig.submit(job("old", ENDLESS, **old), "ada")
        rig.advance(3600)
        rig.submit(job("new", ENDLESS, **new), owner)
        turn_over(rig)
        assert jobs_running(rig) == {"old": 8}

    @pytest.mark.parametrize("mode", ["Queued", "Balanced"])
    def test_a_wide_job_of_a_small_entitlement_gets_its_turn(self, rig, mode):
        share_fairly(rig, {"mode": mode}, users={"ada": 100})
        rig.submit(job("old", ENDLESS), "ada")
        rig.advance(3600)
        rig.submit(job("wide", task(cores=8)), "bob")
        turn_over(rig)
        assert rig.running == ["wide/t"]

    def test_a_job_that_runs_until_it_is_canceled_keeps_its_minimum(self, rig):
        share_fairly(rig)
        rig.submit(job("old", ENDLESS, runUntilCanceled=True, resources={"min": 3}), "ada")
        rig.advance(3600)
        rig.submit(job("new", ENDLESS), "bob")
        turn_over(rig)
        assert jobs_running(rig) == {"old": 3, "new": 5}

    def test_a_job_keeps_a_node_for_four_times_as_long_as_its_node_prep_took(self, rig):
        share_fairly(rig)
        rig.task_duration = 100
        rig.submit(job("old", task("prep", type="NodePrep"), ENDLESS), "ada")
        rig.submit(job("new", ENDLESS), "bob")
        turn_over(rig, 100)
        turn_over(rig, 399)
        assert jobs_running(rig) == {"old": 8}
        turn_over(rig, 2)
        assert jobs_running(rig) == {"new": 8}

    def test_short_sub_tasks_that_are_granted_ahead_do_not_keep_the_cores(self, rig):
        share_fairly(rig)
        rig.task_duration = 0.01
        rig.submit(job("old", ENDLESS), "ada")
        for _ in range(3):
            turn_over(rig, 0.01)
        assert len(rig.world.attempts) > 100
        rig.advance(60)
        rig.submit(job("new", ENDLESS), "bob")
        turn_over(rig, 0.01)
        assert jobs_running(rig) == {"new": 8}

    def test_in_balanced_mode_more_jobs_do_not_bring_a_user_more_cores(self, make_rig):
        rig = make_rig(cores=24)
        share_fairly(rig, {"mode": "Balanced"})
        for number in range(3):
            rig.submit(job(f"a{number}", ENDLESS), "ada")
        rig.submit(job("b", ENDLESS), "bob")
        for _ in range(3):
            turn_over(rig)
        assert jobs_running(rig)["b"] in (11, 12)


class EndlessWork:
    """Keeps users supplied with work of one style each, and notes what each of them runs."""

    def __init__(self, rig, chance, styles):
        self.rig, self.chance, self.styles = rig, chance, styles
        self.ends, self.submitted = {}, 0
        self.core_seconds, self.idle_ticks, self.longest_idle = Counter(), Counter(), Counter()

    def supply(self, user):
        style, widths = self.styles[user]
        own = [job for job in self.rig.world.jobs.values() if job.account.owner == user]
        is_short = not own if style == "sweep" else sum(not job.allocations for job in own) < 3
        if is_short:
            self.submitted += 1
            sweep = "1-1000000" if style == "sweep" else None
            work = task(sweep=sweep, cores=self.chance.choice(widths), spread=True)
            self.rig.submit(job(f"{user}-{self.submitted}", work, runTime=None if sweep else "10m"), user)
            self.supply(user)

    def tick(self):
        rig = self.rig
        for user in self.styles:
            self.supply(user)
        cores = Counter()
        for attempt in rig.world.attempts.values():
            cores[rig.world.jobs[attempt.job_id].account.owner] += attempt.total_cores
        for user in self.styles:
            self.core_seconds[user] += 60 * cores[user]
            self.idle_ticks[user] = 0 if cores[user] else self.idle_ticks[user] + 1
            self.longest_idle[user] = max(self.longest_idle[user], self.idle_ticks[user])
        for held in rig.processes:
            self.ends.setdefault(held.grant.id, rig.now.monotonic + 60 * self.chance.randint(1, 4))
        rig.advance(60)
        for held in rig.processes:
            if self.ends.get(held.grant.id, math.inf) <= rig.now.monotonic:
                held.runner.end(held, Ending.SUCCEEDED)
        rig.exchange()


@pytest.mark.parametrize("seed", seeds(seed_count(8), quick=2))
def test_two_users_with_endless_work_converge_on_their_weights_and_neither_starves(make_rig, seed):
    chance = random.Random(seed)
    rig = make_rig()
    weight = chance.choice([1, 2, 3])
    scheduling = {"backfill": chance.choice(["None", "Easy", "Predictive"]), "predictiveWaitLimit": "20m"}
    share_fairly(rig, scheduling, users={"ada": weight}, halfLife=chance.choice(["4h", "7d"]))
    rig.put(node("a", cores=4), node("b", cores=4))
    styles = [("sweep", [1]), ("sweep", [2]), ("jobs", [1]), ("jobs", [1, 2, 3, 8])]
    work = EndlessWork(rig, chance, {"ada": chance.choice(styles), "bob": chance.choice(styles)})
    for _ in range(300):
        work.tick()
    used = work.core_seconds
    assert used["ada"] / used.total() == pytest.approx(weight / (weight + 1), abs=0.04)
    assert max(work.longest_idle.values()) < 60
    assert used.total() > 0.5 * 8 * 60 * 300
