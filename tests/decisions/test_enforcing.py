"""The limits that nodes are told to enforce, and those that each attempt gets."""

import pytest
from msgspec.structs import replace

from orchestrator.model.protocol.messages import Ending
from orchestrator.model.states import Reason
from orchestrator.model.targets import parse_target
from orchestrator.views.details import job_details
from orchestrator.views.nodes import node_views
from tests.support.manifests import cluster, job, node, read, task
from tests.support.rig import Rig

MI = 2**20
GI = 2**30
BOTH = cluster(enforce=["memory", "cores"])


@pytest.fixture
def two_sockets(tmp_path):
    rig = Rig(tmp_path, cores=8)
    rig.cpus = [[0, 2, 4, 6], [1, 3, 5, 7]]
    rig.machine = replace(rig.machine, sockets=2)
    rig.restart()
    rig.put(BOTH)
    yield rig
    rig.check_invariants()


def cpus(rig):
    return {held.label: sorted(held.limits.cpus) for held in rig.processes}


def limits_of(rig, name="node"):
    return next(view.status.limits for view in node_views(rig.store, True) if view.name == name)


def warnings(rig):
    return [event.message for _, event in rig.store.events() if event.reason == "NotEnforced"]


def end(rig, label, peak=MI, busy=1.0, reason=Reason.SUCCEEDED):
    """Ends an attempt that ran for 100 s with this usage."""
    rig.runner.end(rig.held(label), Ending.SUCCEEDED if reason is Reason.SUCCEEDED else Ending.FAILED)
    for runner in rig.runners.values():
        for place, report in enumerate(runner.pending):
            if hasattr(report, "peak_memory"):
                usage = {"peak_memory": peak, "cpu_time": busy * 100, "started_at": report.ended_at - 100}
                runner.pending[place] = replace(report, reason=reason, **usage)
    rig.exchange()


def test_nothing_is_enforced_unless_the_cluster_says_so(rig):
    rig.put(job("j", task(memory="1Gi", sweep="1-4", maxParallel=1)))
    assert (rig.held("j/t/1").limits, limits_of(rig).memory.method, limits_of(rig).cores.method) == (None, None, None)
    rig.put(cluster(enforce=["memory"]))
    rig.end("j/t/1")
    assert (rig.held("j/t/2").limits.memory, cpus(rig)) == (GI, {"j/t/2": []})
    rig.put(cluster(enforce=["Cores"]))
    rig.end("j/t/2")
    assert (rig.held("j/t/3").limits.memory, cpus(rig)) == (0, {"j/t/3": [0]})
    rig.put(cluster())
    rig.end("j/t/3")
    assert (rig.held("j/t/4").limits, bool(rig.conditions())) == (None, False)


@pytest.mark.parametrize("value", [True, "memory", ["gpus"], ["memory, cores"]])
def test_enforce_takes_only_a_list_of_what_can_be_enforced(value):
    (diagnostic,) = read(cluster(enforce=value)).diagnostics
    assert diagnostic.severity == "error"
    assert "memory" in f"{diagnostic.message} {diagnostic.help}"


@pytest.mark.parametrize(
    ("fields", "limit"),
    [({}, 0), ({"exclusive": True}, 0), ({"nodes": 1}, 0), ({"exclusive": True, "memory": "1Gi"}, GI)],
)
def test_only_the_memory_that_a_task_states_is_a_limit(rig, fields, limit):
    rig.put(BOTH, job("j", task(**fields)))
    assert rig.held("j/t").limits.memory == limit


def test_attempts_get_their_own_cpus_from_the_fewest_sockets(two_sockets):
    rig = two_sockets
    rig.put(job("a", task(cores=1)))
    rig.put(job("b", task(sockets=1)))
    rig.put(job("c", task(cores=2)))
    assert cpus(rig) == {"a/t": [0], "b/t": [1, 3, 5, 7], "c/t": [2, 4]}
    rig.end("b/t")
    rig.put(job("d", task(cores=5)))
    assert cpus(rig)["d/t"] == [1, 3, 5, 6, 7]


def test_cpus_stay_taken_across_a_restart(two_sockets):
    rig = two_sockets
    rig.put(job("a", task(cores=3)))
    rig.restart()
    rig.put(job("b", task(cores=5)))
    assert cpus(rig) == {"a/t": [0, 2, 4], "b/t": [1, 3, 5, 6, 7]}


def test_short_subtasks_that_are_granted_ahead_never_share_a_cpu(rig):
    rig.task_duration = 0.001
    rig.runner.executor.runs_series = True
    rig.put(BOTH, job("j", task(sweep="1-200")))
    longest_series = 0
    while rig.processes:
        assert sorted(cpus(rig).values()) in ([[0], [1]], [[0]], [[1]])
        longest_series = max(longest_series, *(len(slot.attempts) for slot in rig.runner.executor.slots))
        rig.end(rig.processes[0].label)
    assert (rig.state()[0], longest_series > 1) == ("Finished", True)


@pytest.mark.parametrize(("memory", "at_once"), [("100Mi", 2), ("600Mi", 1)])
def test_short_subtasks_that_state_their_memory_are_granted_ahead_and_keep_within_the_nodes(rig, memory, at_once):
    rig.task_duration = 0.001
    rig.put(BOTH, node("small", cores=2, memory="1Gi"), job("j", task(sweep="1-200", memory=memory)))
    most_running = most_held = 0
    while rig.processes:
        assert {held.limits.memory for held in rig.processes} == {int(memory[:3]) * MI}
        most_running = max(most_running, len(rig.processes))
        most_held = max(most_held, len(rig.runners["small"].machine.attempts.held))
        rig.end(rig.processes[0].label)
    assert (rig.state()[0], most_running, most_held > 10) == ("Finished", at_once, True)


def test_a_service_shares_cpus_with_its_own_job_alone(two_sockets):
    rig = two_sockets
    rig.put(job("j", task("s", type="Service"), task("t", sweep="1-2"), resources={"min": 2, "max": 2}))
    rig.advance(5)
    rig.put(job("other", task(cores=6)))
    by_label = cpus(rig)
    assert by_label.pop("other/t") == [1, 3, 4, 5, 6, 7]
    assert sorted(by_label.values()) == [[0], [0], [2], [2]]


def test_nodes_on_one_machine_get_different_cpus_and_keep_them(two_sockets):
    rig = two_sockets
    rig.put(node("m", cores=4, sockets=1), node("n", cores=2, sockets=1))
    assert [limits_of(rig, name).cpus for name in "mn"] == [[0, 2, 4, 6], [1, 3]]
    rig.put(node("a", cores=3))
    rig.restart()
    assert [limits_of(rig, name).cpus for name in "amn"] == [[], [0, 2, 4, 6], [1, 3]]
    assert warnings(rig) == [
        "cores are not enforced: it offers 3 cores, and the other nodes on its machine leave it too few of the 8 CPUs"
    ]
    rig.put(node("a", cores=2))
    assert limits_of(rig, "a").cpus == [5, 7]


def test_a_small_node_takes_its_cpus_evenly_from_its_sockets(two_sockets):
    two_sockets.put(node("m", cores=4))
    assert limits_of(two_sockets, "m").cpus == [0, 1, 2, 3]


def test_a_lost_node_leaves_its_cpus_to_another_on_its_machine(rig):
    rig.put(BOTH)
    rig.join("first", cores=2, host="far")
    rig.join("second", cores=2, host="far")
    assert [limits_of(rig, name).cpus for name in ("node", "first", "second")] == [[0, 1], [0, 1], []]
    rig.lose("first")
    assert [limits_of(rig, name).cpus for name in ("first", "second")] == [[], [0, 1]]


def test_a_node_with_more_cores_than_cpus_says_that_it_pins_nothing(rig):
    rig.put(BOTH, node("big", cores=3), job("j", task(memory="1Gi")))
    limits = limits_of(rig, "big")
    assert (limits.memory.method, limits.cores.method, cpus(rig)) == ("watch", None, {"j/t": []})
    assert limits.cores.message == "not enforced: it offers 3 cores, but its runner may use only 2 CPUs"


def test_a_runner_looks_for_cgroups_only_once_limits_are_asked_for_and_then_names_its_methods(rig):
    rig.runner.executor.has_cgroups = True
    rig.put(cluster(enforce=[]))
    assert not rig.runner.executor.uses_cgroups
    rig.put(BOTH)
    assert (limits_of(rig).memory.method, limits_of(rig).cores.method) == ("cgroup", "cgroup")
    rig.restart()
    assert limits_of(rig).memory.message == "enforced by the kernel, with a cgroup for each attempt"


def test_an_attempt_may_have_4096_processes_for_each_core(two_sockets):
    two_sockets.put(job("j", task("one"), task("three", cores=3)))
    assert {held.label: held.limits.processes for held in two_sockets.processes} == {"j/one": 4096, "j/three": 12288}


def test_a_runner_of_an_earlier_release_is_not_said_to_enforce_anything(rig):
    rig.put(BOTH)
    rig.core.node_reported(rig.now, "node", replace(rig.runner.hello(), revision=0, limit_support=None))
    rig.exchange()
    limits = limits_of(rig)
    assert (limits.memory.method, limits.cores.method, limits.cpus) == (None, None, [])
    assert warnings(rig)[0] == "memory is not enforced: its runner is from an earlier release"


def test_a_task_on_several_nodes_of_one_machine_has_the_memory_of_all_and_is_not_pinned(rig):
    rig.put(BOTH)
    rig.join("a", host="a")
    rig.join("b", host="a")
    rig.join("c", host="c")
    rig.put(job("j", task(memory="100Mi", requiredNodes=["a", "b"])))
    assert (rig.held("j/t").limits.memory, cpus(rig)) == (200 * MI, {"j/t": []})
    rig.end("j/t")
    rig.put(job("k", task(memory="100Mi", requiredNodes=["a", "c"])))
    assert (rig.held("k/t").limits.memory, cpus(rig)) == (100 * MI, {"k/t": [0]})


def test_running_out_of_memory_is_not_held_against_the_node(rig):
    rig.put(BOTH)
    rig.join("other", cores=2)
    rig.put(job("j", task(memory="1Gi", sweep="1-4", maxParallel=1)))
    for index in range(1, 5):
        end(rig, f"j/t/{index}", reason=Reason.OUT_OF_MEMORY)
    assert (rig.state()[0], len(rig.starts)) == ("Failed", 4)


@pytest.mark.parametrize(
    ("asked", "used", "advice"),
    [
        ({"memory": "400Mi"}, {"peak": 1210 * MI}, ["t asked for 400Mi but used 1.2Gi; try memory: 1.5Gi"]),
        ({"memory": "4Gi"}, {"peak": 300 * MI}, ["t asked for 4Gi but used only 300Mi; try memory: 384Mi"]),
        ({}, {"peak": 2 * GI}, ["t asked for no memory and used 2Gi; try memory: 2.5Gi"]),
        ({"cores": 2}, {"busy": 0.9}, ["t asked for 2 cores but kept 0.9 busy; try cores: 1"]),
        ({}, {"busy": 3.95}, ["t asked for 1 core but kept 4.0 busy; try cores: 4"]),
        (
            {"memory": "100Mi"},
            {"peak": 120 * MI, "reason": Reason.OUT_OF_MEMORY},
            ["t asked for 100Mi and was killed at 120Mi, so its real peak is not known; try memory: 256Mi"],
        ),
        ({"memory": "1Gi", "cores": 2}, {"peak": 600 * MI, "busy": 1.6}, []),
        ({"memory": "10Mi"}, {"peak": 25 * MI}, []),
        ({"memory": "4Gi", "cores": 2}, {"busy": 0.1, "reason": Reason.EXIT_CODE}, []),
        ({"exclusive": True}, {"busy": 0.1}, []),
    ],
)
def test_a_request_is_suggested_only_when_it_is_far_from_what_was_used(rig, asked, used, advice):
    rig.put(job("j", task(**asked)))
    end(rig, "j/t", **used)
    (usage,) = job_details(rig.store, parse_target("j")).usage
    assert usage.advice == advice


def test_less_memory_is_not_suggested_from_a_peak_that_the_first_release_measured(rig, monkeypatch):
    rig.put(job("j", task(memory="4Gi")))
    end(rig, "j/t", peak=300 * MI)
    stored = rig.store.ended_attempts
    monkeypatch.setattr(rig.store, "ended_attempts", lambda *of: [replace(one, job_revision=0) for one in stored(*of)])
    (usage,) = job_details(rig.store, parse_target("j")).usage
    assert (usage.peak_memory, usage.advice) == (300 * MI, [])


def test_a_sweep_is_judged_by_its_greediest_subtask(rig):
    rig.put(job("j", task(memory="1Gi", sweep="1-3")))
    for index, peak in enumerate([100, 900, 200], 1):
        end(rig, f"j/t/{index}", peak=peak * MI)
    (usage,) = job_details(rig.store, parse_target("j")).usage
    assert (usage.measured, usage.memory, usage.peak_memory, usage.suggested_memory) == (3, GI, 900 * MI, None)
    assert job_details(rig.store, parse_target("j/t/3")).usage[0].suggested_memory == 256 * MI


@pytest.mark.parametrize("fields", [{}, {"exclusive": True}, {"nodes": 1}])
def test_a_retry_after_out_of_memory_is_held_to_its_larger_request(rig, fields):
    work = task(sweep={"values": [1]}, memory="{{ item * attempt }}Gi", retries=2, **fields)
    rig.put(BOTH, job("j", work))
    limits = []
    for reason in (Reason.OUT_OF_MEMORY, Reason.OUT_OF_MEMORY, Reason.SUCCEEDED):
        limits.append(rig.held("j/t/1").limits.memory)
        end(rig, "j/t/1", peak=2 * GI, reason=reason)
        rig.restart()
    assert (limits, rig.state()) == ([GI, 2 * GI, 3 * GI], ("Finished", "Succeeded"))
    assert job_details(rig.store, parse_target("j")).usage[0].memory == 3 * GI
