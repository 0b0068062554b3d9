"""How many nodes a template's deployer is asked for, and when each is given back."""

import pytest
from msgspec import json

from orchestrator.controller.api.reads import UsersReader
from orchestrator.core.engine import inputs
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.deployers import DeployerReport, Fault, WorkerReport
from orchestrator.model.records.recovery import Evidence
from orchestrator.model.records.transfers import Changes
from orchestrator.model.spec.resources import Hardware
from orchestrator.views.nodes import node_views
from orchestrator.views.templates import template_views
from tests.support.fake_deployer import ProvisioningRig
from tests.support.manifests import cluster, job, task, template

SECRET = "s3cr3t"
REFUSED = Fault("the deployer could not start a node", f"sbatch: invalid account {SECRET}")
RELEASE = task("tidy", type="NodeRelease")


def burst(name="burst", spec=(), **provision):
    defaults = {"deployer": "SLURMCluster", "options": {"cores": 2, "memory": "4GiB"}, "max": 5, "idleFor": "5m"}
    return template(name, groups=name, provision=defaults | provision, **dict(spec))


def away(*tasks, name="j", **spec):
    """A job that only provisioned nodes suit."""
    return job(name, *tasks, **{"nodeGroups": "burst"} | spec)


def sweep(size, **fields):
    return task(sweep=f"1-{size}", **fields)


@pytest.fixture
def rig(make_rig):
    rig = make_rig(ProvisioningRig, cores=1)
    rig.task_duration = 60.0
    rig.put(burst())
    return rig


class TestGrowing:
    @pytest.mark.parametrize(
        ("document", "nodes"),
        [
            (job("j", task()), 0),  # the local node takes it
            (job("j", sweep(5)), 2),
            (away(sweep(5)), 3),
            (away(sweep(5), nodeGroups=["burst", "ComputeNodes"]), 3),
            (away(sweep(1_000_000)), 5),
            (away(sweep(3, memory="3Gi")), 3),
            (away(sweep(9, maxParallel=3)), 2),
            (away(sweep(9), resources={"max": 4}), 2),
            (away(sweep(9), singleNode=True), 1),
            (away(sweep(3, exclusive=True)), 3),
            (away(task(cores=7, spread=True)), 4),
            (away(task(), resources={"unit": "Node", "min": 3}), 3),
            (away(task("a"), sweep(9, dependsOn="a")), 1),
            (away(task(sweep={"values": [1, 2, 3]}, cores="{{ 1 + index % 2 }}")), 2),
        ],
    )
    def test_it_asks_once_for_as_many_nodes_as_the_waiting_work_would_use(self, rig, document, nodes):
        rig.put(document)
        assert len(rig.wait(2)) == nodes
        assert len(rig.wait(600)) == nodes

    @pytest.mark.parametrize(
        ("document", "reason"),
        [
            (away(desiredState="Held"), "Held"),
            (away(holdUntil="2030-01-01T00:00Z"), "Held"),
            (away(dependsOn="missing"), "ParentMissing"),
            (away(task(cores=3)), "NeverFits"),
            (away(task(memory="5Gi")), "NeverFits"),
            (away(task(gpus=1)), "NeverFits"),
            (away(task(cores=11, spread=True)), "NeverFits"),
            (away(resources={"unit": "Node", "min": 6}), "NeverFits"),
            (away(nodeGroups="other"), "NeverFits"),
            (away(requestedNodes="elsewhere"), "NeverFits"),
            (away(licenses={"unlisted": 1}), "NeverFits"),
        ],
    )
    def test_it_does_not_grow_for_work_that_more_nodes_would_not_start(self, rig, document, reason):
        rig.put(document)
        assert (rig.wait(60), rig.status()["reason"]) == ([], reason)

    def test_a_child_gets_its_node_once_its_parent_has_finished(self, rig):
        rig.put(job("parent"), away(dependsOn="parent"))
        assert rig.wait(60) == []
        rig.drain()
        assert rig.wait(2) == ["burst-1"]

    def test_jobs_that_share_too_few_licences_do_not_each_get_a_node(self, rig):
        rig.put(cluster(licenses={"solver": 2}), job("holder", licenses={"solver": 1}))
        rig.put(*(away(task(cores=2), name=name, licenses={"solver": 1}) for name in "abc"))
        assert rig.wait(60) == ["burst-1"]
        rig.start("burst-1")
        assert (rig.wait(60), rig.state("b")) == (["burst-1"], ("Queued", "WaitingForLicense"))

    @pytest.mark.parametrize("limit", [{"cores": 4}, {"runningJobs": 2}], ids=str)
    def test_a_user_gets_no_more_nodes_than_the_limits_let_them_use(self, rig, limit):
        rig.put(cluster(scheduling={"limits": {"default": limit}}))
        rig.put(*(away(task(cores=2), name=name) for name in "abcd"))
        assert rig.wait(60) == ["burst-1", "burst-2"]
        rig.start("burst-1")
        rig.start("burst-2")
        assert (rig.wait(60), rig.state("c")) == (["burst-1", "burst-2"], ("Queued", "UserLimit"))

    def test_a_job_that_its_filter_turns_down_gets_no_more_nodes(self, rig):
        rig.filters["gate"] = lambda call: 2
        rig.put(cluster(activationFilter={"command": "gate"}), job("j", sweep(9)))
        assert (rig.wait(60), rig.status()["reason"]) == ([], "WaitingForFilter")

    @pytest.mark.parametrize(("exit_code", "size", "kept"), [(1, 1, 1), (1, 9, 1), (2, 1, 2), (2, 9, 1)])
    def test_jobs_that_a_filter_goes_on_refusing_keep_only_the_room_to_ask_it(self, rig, exit_code, size, kept):
        rig.filters["gate"] = lambda call: exit_code
        rig.put(burst(idleFor="20s"), cluster(activationFilter={"command": "gate"}))
        rig.put(away(sweep(size, cores=2)), away(sweep(9, cores=2), name="next"))
        rig.start(*rig.wait(2))
        assert (len(rig.wait(90)), rig.events("Provisioning")) == (
            kept,
            ["asks its deployer for 2 nodes for waiting work"],
        )
        rig.filters["gate"] = lambda call: 0
        rig.wait(10)
        rig.start(*(name for name in rig.requested if name not in rig.remote))
        assert (len(rig.wait(2)), rig.state()) == (5, ("Running", "Running"))

    def test_a_running_job_that_its_filter_denies_more_does_not_have_nodes_requested_over_and_over(self, rig):
        rig.filters["gate"] = lambda call: 0
        rig.put(burst(idleFor="20s"), cluster(activationFilter={"command": "gate"}), away(sweep(9, cores=2)))
        rig.start(*rig.wait(2))
        rig.filters["gate"] = lambda call: 2
        rig.start(*rig.wait(2)[1:])
        assert (len(rig.wait(90)), len(rig.events("Provisioning"))) == (2, 2)

    @pytest.mark.parametrize(
        ("document", "nodes"),
        [
            (away(sweep(9)), 1),
            (away(sweep(9), resources={"min": 3}), 2),
            (away(task(sweep={"values": [1, 2, 3]}, cores="{{ 1 + index % 2 }}")), 1),
        ],
    )
    def test_a_job_that_may_not_grow_gets_only_the_nodes_that_it_starts_on(self, rig, document, nodes):
        rig.put(cluster(scheduling={"grow": False}), document)
        rig.start(*rig.wait(2))
        assert (len(rig.wait(60)), len(rig.allocation())) == (nodes, nodes)

    def test_a_wide_job_is_not_starved_by_small_ones_if_min_keeps_enough_nodes(self, rig):
        rig.put(burst(min=3, max=3), away(sweep(1, cores=2), name="first"))
        rig.start(*rig.wait(2))
        rig.put(away(task(cores=6, spread=True)), away(sweep(50, cores=2), name="small"))
        rig.end("first/t/1")
        assert rig.running == ["j/t"]

    def test_small_jobs_share_a_node(self, rig):
        rig.put(*(away(name=name) for name in "abc"))
        assert rig.wait(2) == ["burst-1", "burst-2"]
        assert rig.status("a")["message"] == 'waits for a node of the template "burst"'
        assert rig.node_states()["burst-1"] == ("Unreachable", "Provisioning")
        rig.start("burst-1", "burst-2")
        assert (sorted(rig.placed.values()), len(rig.wait(60))) == (["burst-1", "burst-1", "burst-2"], 2)

    def test_a_node_that_is_being_prepared_counts_for_the_work_that_waits_on_it(self, rig):
        rig.put(away(task("prep", type="NodePrep"), sweep(2)))
        rig.start(*rig.wait(2))
        assert (rig.running, rig.wait(60)) == (["j/prep/1"], ["burst-1"])

    def test_a_wide_job_keeps_the_nodes_that_have_joined_while_it_waits_for_the_rest(self, rig):
        rig.put(away(task(cores=6, spread=True)))
        first, second, third = rig.wait(2)
        rig.start(first, second)
        assert rig.wait(1800) == [first, second, third]
        rig.start(third)
        assert rig.cores() == 6

    def test_each_template_grows_for_the_work_that_suits_it(self, rig):
        rig.put(burst("gpu", size={"gpus": 1}), job("render", sweep(2, gpus=1)), away())
        assert sorted(rig.wait(2)) == ["burst-1", "gpu-1", "gpu-2"]

    def test_the_first_node_shows_what_the_options_do_not_say(self, rig):
        rig.put(burst(deployer="cloud.Cluster", options={}), away(sweep(7)), away(task(cores=3), name="wide"))
        assert rig.wait(60) == ["burst-1"]
        rig.start("burst-1")
        assert (len(rig.wait(2)), rig.state("wide")) == (4, ("Queued", "NeverFits"))

    def test_a_computed_request_waits_for_a_node_that_could_be_provisioned_and_fails_if_none_could(self, rig):
        rig.put(job("j", task(sweep={"values": [1, 2, 3]}, cores="{{ item }}")))
        rig.start(*rig.wait(2))
        assert rig.placed == {"j/t/1": "node", "j/t/2": "burst-1"}
        assert rig.outcomes()["t/3"] == ("Failed", "NeverFits")

    def test_it_grows_only_while_the_templates_window_is_open(self, rig):
        rig.put(
            burst(spec={"availability": {"timezone": "UTC", "windows": [{"from": "01:00", "to": "02:00"}]}}), away()
        )
        assert rig.wait(3590) == []
        assert rig.wait(20) == ["burst-1"]

    def test_a_name_that_is_taken_or_was_used_is_passed_over(self, rig):
        rig.join("Burst-1")
        rig.put(burst(min=1))
        assert rig.wait(2) == ["burst-2"]
        rig.put(burst(min=1, options={"cores": 4}))
        assert rig.wait(3) == ["burst-3"]

    def test_nothing_grows_during_a_recovery_hold_or_under_run(self, rig):
        rig.put(away())
        rig.core.limit_to({"j"})
        rig.exchange()
        assert rig.wait(60) == []
        rig.restart()
        rig.core.hold_for_recovery(Evidence(["a finding"], 1, 1))
        assert rig.wait(60) == []


class TestShrinking:
    def test_a_node_goes_when_it_has_been_idle_for_long_enough_and_not_before(self, rig):
        rig.put(away(sweep(3)))
        rig.start(*rig.wait(2))
        rig.end("j/t/3")
        assert rig.wait(295) == ["burst-1", "burst-2"]
        assert rig.wait(10) == ["burst-1"]
        assert (rig.wait(3600), [*rig.node_states()]) == (["burst-1"], ["burst-1", "node"])

    def test_new_work_starts_the_idle_time_over(self, rig):
        rig.put(away())
        rig.start(*rig.wait(2))
        rig.drain()
        rig.wait(200)
        rig.put(away(name="next"))
        rig.drain()
        assert (rig.wait(200), rig.wait(110)) == (["burst-1"], [])

    def test_min_nodes_are_started_with_no_work_and_are_kept(self, rig):
        rig.put(burst(min=2))
        rig.start(*rig.wait(2))
        rig.put(away(sweep(8)))
        rig.start(*rig.wait(2)[2:])
        rig.drain()
        assert (len(rig.requested), len(rig.wait(3600))) == (4, 2)

    def test_a_request_that_is_no_longer_needed_is_withdrawn(self, rig):
        rig.put(away())
        rig.wait(2)
        rig.do("Cancel", "j")
        assert (rig.wait(290), rig.wait(20)) == (["burst-1"], [])

    def test_a_node_stays_until_its_node_release_has_ended(self, rig):
        rig.put(burst(idleFor=0), away(task(), RELEASE))
        rig.start(*rig.wait(2))
        rig.end("j/t")
        assert (rig.wait(10), rig.running) == (["burst-1"], ["j/tidy/1"])
        rig.drain()
        assert rig.wait(3) == []

    def test_a_lost_node_that_owes_a_node_release_is_kept_so_that_it_can_run_it(self, rig):
        rig.put(away(task(rerunnable=False), RELEASE))
        rig.start(*rig.wait(2))
        rig.lose("burst-1")
        assert rig.wait(1800) == ["burst-1"]
        rig.bring_back("burst-1")
        assert "j/tidy/1" in rig.drain()
        assert rig.wait(310) == []

    def test_a_lost_node_is_replaced_and_in_the_end_released(self, rig):
        rig.put(away(task(), RELEASE))
        rig.start(*rig.wait(2))
        rig.lose("burst-1")
        rig.start(rig.wait(2)[1])
        rig.runners["burst-1"].reboot()
        assert rig.wait(3600) == ["burst-2"]
        assert "a NodeRelease did not run there" in rig.events("Released")[0]

    def test_a_node_stays_until_its_logs_are_fetched_but_not_for_ever(self, rig):
        rig.fetches_logs = False
        rig.put(away())
        rig.start(*rig.wait(2))
        rig.drain()
        assert (rig.wait(590), rig.wait(20)) == (["burst-1"], [])
        assert rig.events("Released") == ["was not needed for 5m; its logs were not all fetched"]

    def test_a_fetch_that_began_before_later_work_does_not_count_for_it(self, rig):
        rig.fetches_logs = False
        rig.put(away())
        rig.start(*rig.wait(2))
        rig.drain()
        (deployment,) = rig.core.deployments.values()
        rig.put(away(name="next"))
        rig.drain()
        rig.core.handle(rig.now, inputs.LogsFetched("burst-1", deployment.logs[0].last_allocation))
        assert rig.wait(400) == ["burst-1"]

    def test_a_lower_max_releases_idle_nodes_at_once_and_leaves_busy_ones(self, rig):
        rig.put(away(sweep(3, cores=2)))
        rig.start(*rig.wait(2))
        rig.end("j/t/1")
        rig.put(burst(max=1))
        assert rig.wait(3) == ["burst-2", "burst-3"]

    def test_new_options_drain_the_old_nodes_and_start_others(self, rig):
        rig.put(away(sweep(2, cores=2), resources={"max": 2}))
        rig.start(*rig.wait(2))
        (step,) = rig.put(burst(options={"cores": 2, "password": SECRET}))
        assert step.message == (
            "settings applied; dask_jobqueue.SLURMCluster keeps 0 to 5 nodes;"
            " nodes that were provisioned before are released once their tasks end"
        )
        assert (rig.node_states()["burst-1"], rig.running) == (("Draining", "Removed"), ["j/t/1"])
        rig.end("j/t/1")
        assert (rig.running, rig.wait(3)) == ([], ["burst-2"])

    def test_a_template_that_is_removed_gives_back_even_its_min_and_then_goes(self, rig):
        rig.owners["burst.yaml"] = "root"
        rig.put(burst(min=2), job("other"))
        rig.start(*rig.wait(2))
        rig.files["burst.yaml"] = rig.files["burst.yaml"].partition("\n---\n")[2]
        rig.scan()
        assert rig.wait(5) == []
        rig.advance(60)
        assert (rig.wait(60), rig.store.config_objects()) == ([], {})
        assert len(rig.events("Provisioning")) == 1

    def test_a_deployer_that_cannot_pick_a_worker_shrinks_only_when_all_are_idle(self, rig):
        rig.put(away(sweep(2, cores=2)))
        rig.start(*rig.wait(2))
        rig.report("burst-1", WorkerReport(), releases_together=True)
        rig.end("j/t/1")
        assert len(rig.wait(900)) == 2
        rig.end("j/t/2")
        assert rig.wait(310) == []


class TestWallTime:
    @pytest.fixture(autouse=True)
    def an_hour(self, rig):
        rig.put(burst(options={"cores": 1, "walltime": "01:00:00"}, idleFor="2h"))

    def test_work_that_cannot_end_in_what_is_left_gets_a_new_node(self, rig):
        rig.put(away())
        rig.start(*rig.wait(2), cores=1)
        rig.drain()
        rig.wait(1800)
        rig.put(away(task(runTime="40m"), name="long"))
        assert (rig.running, rig.wait(2)) == ([], ["burst-1", "burst-2"])
        rig.start("burst-2", cores=1)
        assert rig.placed == {"long/t": "burst-2"}

    def test_work_that_is_longer_than_the_wall_time_never_fits(self, rig):
        rig.put(away(task(runTime="55m")))
        assert (rig.wait(60), rig.state()) == ([], ("Queued", "NeverFits"))
        assert "take work for 50m, and a sub-task's runTime is 55m" in rig.status()["message"]

    def test_a_task_is_evicted_before_the_end_at_no_cost_and_runs_on_the_next_node(self, rig):
        rig.put(cluster(taskRetryCount=0), away(task(), RELEASE))
        rig.start(*rig.wait(2), cores=1)
        rig.wait(3290)
        assert rig.held("j/t").stop_grace is None
        rig.wait(20)
        assert rig.drain() == ["j/tidy/1"]
        rig.start(*rig.wait(3), cores=1)
        assert (rig.placed, rig.events("Released")) == ({"j/t": "burst-2"}, ["its wall time is ending"])

    def test_a_wall_time_that_only_the_deployer_knows_counts_too(self, rig):
        rig.put(burst(), away())
        rig.wait(2)
        rig.report("burst-1", WorkerReport(started_at=rig.now.wall), wall_time=1000.0)
        assert rig.store.nodes()[0].provisioned.closes_at == rig.now.wall + 900


class TestFailures:
    def fail_all(self, rig):
        for name in rig.requested:
            rig.report(name, WorkerReport(has_ended=True, fault=REFUSED))

    def test_the_pause_doubles_up_to_a_limit_and_a_node_that_joins_ends_it(self, rig):
        rig.put(away(sweep(4)))
        rig.wait(2)
        for pause in (10, 20, 40, 80, 160, 320, 600, 600):
            self.fail_all(rig)
            assert (rig.wait(pause - 1), len(rig.wait(2))) == ([], 2)
        rig.start(rig.requested[0])
        rig.report(rig.requested[1], WorkerReport(has_ended=True, fault=REFUSED))
        assert len(rig.wait(11)) == 2

    def test_the_pause_outlasts_a_restart_but_not_new_options(self, rig):
        rig.put(away())
        for _ in range(3):
            rig.wait(30)
            self.fail_all(rig)
        rig.restart()
        assert rig.wait(20) == []
        rig.put(burst(options={"cores": 4}))
        assert len(rig.wait(2)) == 1
        assert template_views(rig.store)[-1].status.provisioning.failure is None

    def test_explain_says_why_and_only_administrators_see_the_options_or_the_deployers_words(self, rig):
        rig.put(burst(options={"cores": 2, "account": SECRET}))
        rig.put(away(sweep(4)))
        rig.wait(2)
        key = rig.core.deployer_of("burst-1")
        rig.report("burst-1", WorkerReport(has_ended=True, fault=REFUSED))
        why = "has failed 1 time and tries again in 10s; the deployer could not start a node"
        assert rig.explain()["templates"] == [
            {"name": "burst", "reason": "BackingOff", "message": f"{why}: {REFUSED.detail}"}
        ]
        explanation = rig.core.explain(rig.now, "j", "ada")
        assert explanation.templates[0].message == why

        def all_seen(reader):
            views = [view.as_data() for view in (*template_views(reader), *node_views(reader, True))]
            records = reader.header(), reader.nodes(), reader.config_objects(), reader.events(None, None, None)
            return json.encode([views, records, explanation, reader.jobs()]).decode()

        assert [word in all_seen(rig.store) for word in (SECRET, key)] == [True, True]
        assert [word in all_seen(UsersReader("ada", rig.store)) for word in (SECRET, key)] == [False, False]
        assert REFUSED.summary in json.encode(template_views(UsersReader("ada", rig.store))).decode()

    def test_an_ordinary_user_cannot_provision(self, rig):
        rig.owners["mine.yaml"] = "ada"
        rig.put(burst("mine", min=1))
        assert rig.wait(60) == []
        assert "administrator" in rig.faults()[0]

    def test_a_node_that_never_joins_is_given_up(self, rig):
        rig.put(burst(startTimeout="10m"), away())
        assert (rig.wait(595), rig.wait(10), rig.wait(10)) == (["burst-1"], [], ["burst-2"])
        assert rig.events("ProvisioningFailed") == ["a node did not join within 10m; it asks for no node for 10s"]

    def test_a_node_whose_runner_never_starts_is_a_failure(self, rig):
        rig.put(away())
        rig.wait(2)
        rig.core.node_joined(rig.now, "burst-1", Hardware("far", 2, 1, 2**30, []))
        rig.core.node_lost(rig.now, "burst-1")
        rig.exchange()
        assert (rig.wait(5), rig.wait(10)) == ([], ["burst-2"])
        assert rig.events("ProvisioningFailed")[0].startswith("a node could not start its runner")

    def test_work_on_a_machine_that_goes_away_runs_on_another(self, rig):
        rig.put(away())
        rig.start(*rig.wait(2))
        rig.tell(rig.core.deployer_of("burst-1"), DeployerReport(has_ended=True, fault=REFUSED))
        rig.start(*rig.wait(11))
        assert (rig.placed, [*rig.node_states()]) == ({"j/t": "burst-2"}, ["burst-2", "node"])

    def test_a_job_whose_node_prep_fails_tries_other_nodes_until_too_many_are_excluded(self, rig):
        rig.put(away(task("prep", type="NodePrep"), task(), maxExcludedNodes=1))
        for expected in ("WaitingForNodes", "TooManyExcludedNodes"):
            rig.start(rig.wait(2)[-1])
            rig.drain(failing=rig.requested)
            assert rig.status()["reason"] == expected

    def test_a_node_whose_worker_has_gone_is_not_said_to_have_been_silent(self, rig):
        rig.put(away())
        rig.start(*rig.wait(2))
        rig.report("burst-1", WorkerReport(has_ended=True))
        assert rig.events("Unreachable")[-1] == "went away with its deployer's worker"

    def test_an_idle_node_whose_worker_has_gone_is_given_no_work(self, rig):
        rig.put(away())
        rig.start(*rig.wait(2))
        rig.drain()
        rig.report("burst-1", WorkerReport(has_ended=True))
        rig.put(away(name="next"))
        assert (rig.state("next")[0], rig.allocation("next")) == ("Queued", {})
        rig.start(rig.wait(2)[-1])
        assert rig.placed == {"next/t": "burst-2"}

    def test_explain_asks_for_no_help_while_another_template_is_starting_the_node(self, rig):
        rig.put(burst("a"), job("j", task(cores=2)))
        rig.wait(2)
        self.fail_all(rig)
        assert rig.wait(2) == ["burst-1"]
        assert rig.explain()["help"].startswith("nothing is needed")

    def test_a_node_that_is_taken_offline_is_replaced(self, rig):
        rig.put(burst(min=1))
        rig.start(*rig.wait(2))
        rig.command(commands.SetNodeState(["burst-1"], "Offline"))
        assert rig.wait(310) == ["burst-2"]


def test_a_restart_keeps_the_nodes_and_their_work_and_asks_for_no_more(rig):
    rig.put(away(sweep(4)))
    first, second = rig.wait(2)
    rig.start(first)
    rig.end("j/t/1")
    rig.cut_off(first)
    rig.restart()
    assert rig.wait(20) == [first, second]
    rig.bring_back(first)
    assert (rig.running, set(rig.runners[first].start_counts.values())) == (["j/t/2", "j/t/3"], {1})


def test_time_with_no_controller_does_not_cost_a_node_its_logs_or_its_start(rig):
    rig.fetches_logs = False
    rig.put(away(sweep(2, cores=2)))
    rig.start(rig.wait(2)[0])
    rig.drain()
    rig.put(away(task(cores=4, spread=True), name="wide"))
    rig.wait(2)
    rig.now = rig.now._replace(wall=rig.now.wall + 7200, monotonic=rig.now.monotonic + 7200)
    rig.restart()
    assert (rig.wait(60), rig.events("Released")) == (["burst-1", "burst-2"], [])


def test_a_settled_cluster_saves_nothing_and_one_with_no_provision_sets_no_timer(rig):
    rig.put(away(sweep(4)))
    rig.start(rig.wait(2)[0])
    rig.wait(5)
    rig.now = rig.now._replace(wall=rig.now.wall + 2, monotonic=rig.now.monotonic + 2)
    assert rig.commit() == (Changes(), {})
    rig.put(template("burst", groups="burst"))
    rig.drain()
    rig.do("Cancel", "j")
    assert (rig.wait(60), rig.core.seconds_to_next_timer(rig.now)) == ([], None)
