"""Tasks whose cores, GPUs, memory and runTime differ from item to item, and from attempt to attempt."""

import random

import pytest

from orchestrator.core.alerts.time_left import time_left
from orchestrator.core.execution.rendered_requests import MOST_PASSED_OVER
from orchestrator.core.state.lookahead import LOOKAHEAD_SIZE, MOST_UNSCHEDULABLE
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.messages import Ending
from orchestrator.model.spec.resources import Resources
from orchestrator.model.targets import parse_target
from orchestrator.placeholders.requests import CompiledRequest
from orchestrator.views.details import job_details
from tests.support.manifests import cluster, job, job_template, node, task, template
from tests.support.seeds import seed_count, seeds

GI = 2**30
SHEET = {"file": "s.csv", "key": "id"}


def sized(*cores, name="j", spec={}, **fields):  # noqa: B006 - it is only read
    """A job with a sub-task for each of these numbers of cores."""
    items = [{"id": at, "n": number} for at, number in enumerate(cores)]
    return job(name, task(sweep={"values": items}, cores="{{ item.n }}", **fields), **spec)


def sizes(rig):
    return {held.label: held.grant.size for held in rig.processes}


@pytest.fixture
def renderings(monkeypatch):
    seen = []
    render = CompiledRequest.render
    monkeypatch.setattr(CompiledRequest, "render", lambda *given, **named: seen.append(1) or render(*given, **named))
    return seen


def test_each_item_gets_its_own_request_and_a_retry_asks_for_more(rig):
    rig.put_sheet("id,gb\na,2\nb,1.5\n")
    rig.put(job("j", task(sweep=SHEET, memory="{{ item.gb * attempt }}Gi", retries=2)))
    assert sizes(rig) == {"j/t/1": Resources(1, 0, 2 * GI), "j/t/2": Resources(1, 0, 3 * GI // 2)}
    rig.fail("j/t/1")
    rig.restart()
    assert sizes(rig)["j/t/1"].memory == 4 * GI
    rig.fail("j/t/1")
    assert sizes(rig)["j/t/1"].memory == 6 * GI
    rig.drain()
    attempts = job_details(rig.store, parse_target("j/t/1")).attempts
    assert [str(one.request) for one in attempts] == [f"1 core, {gb}Gi of memory" for gb in (2, 4, 6)]
    assert rig.state() == ("Finished", "Succeeded")


def test_all_four_fields_may_read_index_vars_and_chunk(make_rig):
    rig = make_rig(cores=8, gpus=2)
    fields = {"cores": "{{ index }}", "gpus": "{{ index % 2 }}", "memory": "{{ vars.each }}"}
    frames = task(sweep={"frames": "1-5", "chunk": 3}, runTime="{{ chunk.frames | length * 10 }}m", **fields)
    rig.put(job("j", frames, vars={"each": "1Gi"}))
    assert sizes(rig) == {"j/t/1": Resources(1, 1, GI), "j/t/4": Resources(4, 0, GI)}
    assert [held.grant.run_time for held in rig.processes] == [1800, 1200]


def test_items_that_can_never_run_fail_alone_and_say_why(rig):
    rig.put(sized(64, "many", 1, 0, 2.5, 2))
    assert rig.drain() == ["j/t/3", "j/t/6"]
    unusable = "InvalidRequest", "has a request that cannot be worked out: cores: "
    assert {
        label: (view["reason"], view["message"]) for label, view in rig.subtasks().items() if not view["attempts"]
    } == {
        "t/1": ("NeverFits", "needs 64 cores, which no node that the job may use can ever give"),
        "t/2": (unusable[0], unusable[1] + '"many" is not a whole number'),
        "t/4": (unusable[0], unusable[1] + "0 is less than 1"),
        "t/5": (unusable[0], unusable[1] + '"2.5" is not a whole number'),
    }
    assert rig.state() == ("Failed", "TaskFailed")
    assert [view.index for view in job_details(rig.store, parse_target("j")).request_failures] == [1, 2, 4, 5]


def test_a_retry_that_outgrows_the_nodes_fails_and_runs_when_requeued_on_a_larger_one(rig):
    rig.put(job("j", task(memory="{{ 5 * attempt }}Gi", retries=3)))
    rig.fail("j/t")
    assert rig.subtasks()["t"]["message"].endswith(
        "10Gi of memory, which no node that the job may use can ever give (for attempt 2)"
    )
    rig.put(node("big", memory="16Gi"))
    rig.do("Requeue", "j")
    assert (rig.held("j/t").grant.attempt, sizes(rig)["j/t"].memory) == (2, 10 * GI)


def test_such_failures_follow_the_jobs_policy_and_pass_down_chains(rig):
    rig.put(sized(64, 1, spec={"failOnTaskFailure": True}))
    assert (rig.state(), rig.starts) == (("Failed", "TaskFailed"), [])
    first = task("a", sweep="1-3", cores="{{ index }}")
    rig.put(job("k", first, task("b", sweep="1-3", cores="{{ 3 - index }}", dependsOn=[{"task": "a", "each": True}])))
    rig.drain()
    assert [reason for _, reason in rig.outcomes("k").values()] == [
        *("Succeeded", "Succeeded", "NeverFits"),
        *("Succeeded", "Succeeded", "DependencyFailed"),
    ]


def test_a_templates_maximum_and_the_licences_hold_for_every_value(make_rig):
    rig = make_rig(cores=8)
    rig.put(cluster(licenses={"x": 3}), job_template(constraints={"resources.max": {"max": 4}}))
    rig.put(job("j", task(cores="{{ 3 * attempt }}", retries=1), template="students"))
    rig.fail("j/t")
    rig.put(sized(4, 3, name="k", spec={"licenses": {"x": "PerUnit"}}))
    assert rig.drain() == ["k/t/2"]
    assert rig.outcomes()["t"] == rig.outcomes("k")["t/1"] == ("Failed", "OverJobLimit")


def test_items_that_need_an_offline_node_wait_and_let_the_others_pass(rig):
    rig.put(node("big", cores=4), node("small"))
    rig.command(commands.SetNodeState(["big"], "Offline"))
    rig.put(
        job("j", task(sweep=f"1-{LOOKAHEAD_SIZE + 3}", cores=f"{{{{ 4 if index <= {LOOKAHEAD_SIZE + 1} else 1 }}}}"))
    )
    assert len(rig.drain()) == 2
    assert rig.state() == ("Queued", "WaitingForNodes")
    assert "small is too small for its next sub-task, which needs 4 cores" in rig.explain()["message"]
    rig.command(commands.SetNodeState(["big"], "Online"))
    assert rig.placed == {"j/t/1": "big"}


def test_an_item_waits_for_a_declared_node_that_has_yet_to_join(rig):
    rig.put(node("small"), node("far", local=False, cores=None))
    rig.put(sized(4, 1, 64))
    assert rig.drain() == ["j/t/2"]
    assert rig.state() == ("Queued", "NeverFits")
    rig.join("far", cores=4)
    assert rig.drain() == ["j/t/1"]
    assert rig.outcomes()["t/3"] == ("Failed", "NeverFits")


def test_a_job_that_no_node_suits_waits_as_a_whole(rig):
    rig.put(sized(1, 64, spec={"nodeGroups": ["none"]}))
    assert (rig.state(), rig.status()["counts"]["failed"]) == (("Queued", "NeverFits"), 0)


def test_small_items_run_while_a_large_one_waits_for_another_jobs_node(rig):
    rig.put(node("big", cores=4), node("small"))
    rig.put(job("other", task("o", cores=4)))
    rig.put(sized(4, 1, 1))
    rig.put(job("later", task("l", sweep="1-9")))
    assert rig.placed == {"other/o": "big", "j/t/2": "small"}
    rig.end("other/o")
    assert rig.placed == {"j/t/2": "small", "j/t/1": "big"}


@pytest.mark.parametrize("spec", [{}, {"resources": {"max": 4}}, {"licenses": {"x": "PerUnit"}}])
def test_a_large_item_is_not_starved_by_the_small_ones_behind_it_or_by_later_jobs(rig, spec):
    rig.put(cluster(licenses={"x": 4}), node("big", cores=4), node("small", cores=2))
    rig.put(sized(*[1] * 6, 4, *[1] * 50, spec=spec))
    rig.put(job("later", task("l", sweep="1-50")))
    for _ in range(20):
        if "j/t/7" not in rig.running:
            rig.end(rig.running[0])
    assert rig.placed["j/t/7"] == "big"


def test_nor_is_it_starved_while_an_activation_filter_is_asked(make_rig):
    rig = make_rig(cores=4)
    rig.filters["gate"] = lambda call: 0
    rig.put(cluster(activationFilter={"command": "gate"}))
    rig.put(sized(1, 1, 4, *[1] * 20))
    assert rig.drain().index("j/t/3") == 4


def test_items_may_use_what_a_waiting_one_will_not_need(make_rig):
    rig = make_rig(cores=4, gpus=1)
    rig.put(job("j", task(sweep="1-9", gpus="{{ 1 if index <= 2 else 0 }}")))
    assert rig.running == ["j/t/1", "j/t/3", "j/t/4", "j/t/5"]
    rig.end("j/t/3")
    rig.end("j/t/4")
    assert rig.running == ["j/t/1", "j/t/5", "j/t/6"]
    rig.end("j/t/1")
    assert rig.running == ["j/t/5", "j/t/6", "j/t/2", "j/t/7"]


def test_cores_kept_for_a_large_item_are_used_once_another_job_is_in_its_way(make_rig):
    rig = make_rig(cores=3, gpus=1)
    rig.put(cluster(scheduling={"shrink": False}))
    third_is_large = {"cores": "{{ 2 if index == 3 else 1 }}", "gpus": "{{ 1 if index == 3 else 0 }}"}
    rig.put(job("j", task(sweep="1-4", **third_is_large), resources={"max": 2}, preemptable=False))
    rig.end("j/t/1")
    assert rig.running == ["j/t/2"]
    rig.put(job("urgent", task(gpus=1), priority="Highest"))
    assert sorted(rig.running) == ["j/t/2", "j/t/4", "urgent/t"]


def test_a_large_item_preempts_for_its_whole_request(make_rig):
    rig = make_rig(cores=4)
    rig.put(cluster(scheduling={"preemption": "TaskLevel"}))
    rig.put(job("low", task("l", sweep="1-9"), priority="Lowest"))
    rig.put(sized(3))
    rig.let_stops_happen()
    assert (rig.cores("j"), rig.cores("low")) == (3, 1)


def test_a_huge_range_is_rendered_only_as_it_runs_and_is_never_granted_ahead(rig, renderings):
    rig.task_duration = 0.001
    rig.put(job("j", task(sweep="1-10000000", cores="{{ 1 + index // 9000000 }}")))
    for _ in range(20):
        rig.end(rig.running[0])
    assert len(renderings) < LOOKAHEAD_SIZE + 200
    assert len(rig.world.attempts) == 2
    assert len(rig.store.tasks(1)[0].ranges) == 3


def test_plain_values_are_never_rendered(rig, renderings):
    rig.put(job("j", task(sweep="1-5", cores=2, memory="1Gi", runTime="1h")))
    assert (len(rig.drain()), renderings) == (5, [])


def test_one_decision_fails_a_bounded_number_and_a_timer_goes_on(rig):
    size = 2 * MOST_PASSED_OVER + 1
    rig.submit(job("j", task(sweep=f"1-{10 * size}", cores=f"{{{{ 9 if index <= {size} else 1 }}}}")))
    rig.core.command(rig.now, commands.Requeue(parse_target("j")), "ada")
    before = rig.status()["counts"]["failed"]
    rig.commit()
    assert (before > MOST_PASSED_OVER, rig.status()["counts"]["failed"]) == (True, MOST_PASSED_OVER)
    while rig.core.seconds_to_next_timer(rig.now) == 0:
        rig.commit()
    assert rig.status()["counts"]["failed"] == size


def test_only_so_many_items_are_looked_at_while_they_wait_for_a_node(rig, renderings):
    rig.put(node("big", cores=4, desiredState="Offline"), node("small"))
    rig.put(job("j", task(sweep="1-10000000", cores="{{ 2 + index % 2 }}")))
    while rig.core.seconds_to_next_timer(rig.now) == 0:
        rig.commit()
    assert MOST_UNSCHEDULABLE <= len(renderings) < MOST_UNSCHEDULABLE + 200


def test_a_preview_keeps_its_order(make_rig):
    rig = make_rig(cores=1)
    rig.put(job("j", task(sweep={"frames": "1-5", "order": "Preview"}, memory="{{ index }}Gi")))
    assert rig.drain() == ["j/t/1", "j/t/5", "j/t/3", "j/t/2", "j/t/4"]


def test_changing_a_request_outdates_nothing_and_reaches_what_has_not_succeeded(rig):
    def version(memory, factor):
        work = task(command="run {{ item.id }}", sweep=SHEET, memory=memory)
        return job("j", work, vars={"factor": factor}, onChange="Rerun")

    rig.put_sheet("id,gb\na,1\nb,6\nc,99\n")
    rig.put(version("{{ item.gb * vars.factor }}Gi", 2))
    assert rig.drain() == ["j/t/1"]
    rig.put(version("{{ item.gb * vars.factor }}Gi", 1))
    assert rig.drain() == ["j/t/2"]
    rig.put_sheet("id,gb\na,2\nb,6\nc,3\n")
    assert sizes(rig) == {"j/t/3": Resources(1, 0, 3 * GI)}
    rig.drain()
    rig.put(version("1Gi", 1))
    assert (rig.running, rig.state(), rig.conditions()) == ([], ("Finished", "Succeeded"), [])


def test_a_node_is_not_blamed_when_retries_ask_for_more(rig):
    rig.put(node("a", cores=3), node("b", cores=3))
    rig.put(job("j", task(sweep="1-3", memory="{{ attempt }}Gi", retries=1)))
    for label in rig.running:
        rig.fail(label)
    rig.drain()
    assert (rig.state(), rig.status()["excludedNodes"]) == (("Finished", "Succeeded"), [])


@pytest.mark.parametrize("seed", seeds(seed_count(24), quick=6))
def test_mixed_sizes_get_what_they_ask_for_and_all_that_can_fit_runs(make_rig, seed):
    rig, chance = make_rig(gpus=3), random.Random(seed)
    pick = chance.choice
    nodes = {"a": Resources(2, 0, 4 * GI), "b": Resources(4, 1, 6 * GI), "c": Resources(6, 2, 3 * GI)}
    scheduling = {"mode": pick(["Queued", "Balanced"]), "preemption": pick(["Graceful", "Immediate", "TaskLevel"])}
    rig.put(cluster(scheduling=scheduling | {"grow": chance.random() < 0.8, "shrink": chance.random() < 0.8}))
    rig.put(*(node(name, cores=size.cores, gpus=size.gpus, memory=f"{size.memory}B") for name, size in nodes.items()))
    fields = {"cores": "{{ item.c }}", "gpus": "{{ item.g }}", "memory": "{{ item.m * attempt }}Gi", "retries": 1}
    items = {}
    for name in ("j", "k", "l"):
        items[name] = [
            {"id": at, "c": pick([1, 1, 2, 3, 5, 7]), "g": pick([0, 0, 1, 2]), "m": pick([0, 1, 2, 4])}
            for at in range(12)
        ]
        spec = {"priority": pick([1000, 2000]), "resources": pick([None, {"max": 7}, {"min": 3}, {"unit": "Node"}])}
        rig.put(job(name, task(sweep={"values": items[name]}, maxParallel=pick([None, 2]), **fields), **spec))

    def request(name, index, attempt):
        item = items[name][index - 1]
        return Resources(item["c"], item["g"], item["m"] * attempt * GI)

    while rig.processes:
        passes_before = rig.world.scheduler.passes
        rig.check_invariants()
        for held in rig.processes:
            assert held.grant.size == request(held.definition.job, held.grant.index, held.grant.attempt)
        held = pick(rig.processes)
        ending = pick([Ending.SUCCEEDED] * 3 + [Ending.FAILED]) if held.stop_grace is None else Ending.STOPPED
        held.runner.end(held, ending)
        rig.exchange()
        assert rig.world.scheduler.passes - passes_before < 50, "passes go round in circles"
        if chance.random() < 0.05:
            rig.restart()
    for name in items:
        for view in rig.subtasks(name).values():
            fits = any(map(request(name, view["index"], view["attempts"] + 1).fits_in, nodes.values()))
            assert view["reason"] in ("Succeeded", "ExitCode") or (view["reason"], fits) == ("NeverFits", False)


def test_reading_another_column_in_a_request_outdates_nothing(rig):
    rig.put_sheet("id,GB\na,1\n")
    rig.put(job("j", task(sweep=SHEET), onChange="Rerun"))
    rig.drain()
    rig.put(job("j", task(sweep=SHEET, memory="{{ item.gb }}Gi"), onChange="Rerun"))
    assert (rig.running, rig.state()) == ([], ("Finished", "Succeeded"))


def test_a_sheet_that_a_task_writes_gives_the_requests(rig):
    rig.sheets["s.csv"] = "id,n\na,2\nb,64\n"
    rig.put(job("j", task("find"), task(sweep=SHEET | {"from": "find"}, cores="{{ item.n }}")))
    rig.end("j/find")
    assert (sizes(rig), rig.outcomes()["t/2"]) == ({"j/t/1": Resources(2)}, ("Failed", "NeverFits"))


def test_an_item_runs_only_in_a_window_that_is_long_enough(rig):
    hours = {"timezone": "UTC", "windows": [{"from": "23:00", "to": "02:00"}]}
    rig.put(node("desk", cores=4), template(nodes="desk", availability=hours))
    rig.put(job("j", task(sweep={"values": [150, 60, 200]}, runTime="{{ item }}m")))
    assert rig.drain() == ["j/t/2"]
    assert (rig.state(), rig.outcomes()["t/3"]) == (("Queued", "WaitingForNodes"), ("Failed", "NeverFits"))
    rig.advance(3 * 3600)
    rig.advance(20 * 3600)
    assert rig.running == ["j/t/1"]


def test_more_items_start_at_once_than_a_lookahead_holds(make_rig):
    rig = make_rig(cores=LOOKAHEAD_SIZE + 10)
    rig.put(job("j", task(sweep="1-1000", memory="{{ index }}Ki")))
    assert len(rig.running) == LOOKAHEAD_SIZE + 10


def test_an_estimate_of_the_end_goes_by_the_cores_that_items_take(make_rig):
    rig = make_rig(cores=4)
    rig.task_duration = 100
    rig.put(sized(*[4] * 11))
    rig.advance(100)
    rig.end("j/t/1")
    assert time_left(rig.world, rig.world.jobs[1]) == pytest.approx(10 * 100, rel=0.05)


@pytest.mark.parametrize(
    ("resources", "fields"),
    [
        ({"unit": "Socket", "max": 1}, {}),
        ({"unit": "Socket", "max": 1}, {"exclusive": True}),
        ({"unit": "Node", "max": 1}, {"spread": True}),
    ],
)
def test_an_item_runs_if_any_node_gives_it_within_the_jobs_maximum(make_rig, resources, fields):
    rig = make_rig(cores=8)
    rig.put(node("a", cores=4, sockets=1), node("b", cores=2, sockets=2))
    rig.put(sized(1, 2, 4, spec={"resources": resources}, **fields))
    rig.drain()
    assert rig.state() == ("Finished", "Succeeded")


def test_what_a_job_happens_to_hold_does_not_fail_a_retry_that_needs_another_node(make_rig):
    rig = make_rig(cores=8)
    rig.put(node("a", cores=4), node("b", cores=2))
    rig.put(job("other", task("o", cores=4)))
    work = task(cores="{{ 2 * attempt }}", spread=True, retries=1)
    rig.put(job("j", work, resources={"unit": "Node", "max": 1}))
    rig.fail("j/t")
    rig.end("other/o")
    assert rig.placed == {"j/t": "a"}


@pytest.mark.parametrize("cores", [1, "{{ attempt }}"])
def test_a_retry_stays_on_its_node_if_the_other_takes_more_licences_than_there_are(make_rig, cores):
    rig = make_rig(cores=10)
    rig.put(cluster(licenses={"x": 5}), node("a", cores=4), node("b", cores=6))
    rig.put(job("j", task(cores=cores, exclusive=True, retries=1), licenses={"x": "PerUnit"}))
    rig.fail("j/t")
    assert rig.placed == {"j/t": "a"}


def test_a_waiting_item_is_judged_again_when_a_node_is_resized_or_no_longer_declared(make_rig):
    rig = make_rig(cores=8)
    rig.put(node("far", local=False, cores=None))
    rig.put(node("small"))
    rig.put(sized(4, 1, 64))
    assert rig.drain() == ["j/t/2"]
    rig.put(node("small", cores=4))
    assert rig.drain() == ["j/t/1"]
    rig.remove("far.yaml")
    rig.scan(confirm=True)
    assert rig.outcomes()["t/3"] == ("Failed", "NeverFits")


def test_correcting_a_cell_queues_only_its_item_again_and_what_follows_it(rig):
    rig.put_sheet("id,gb\na,NA\nb,1\nc,\n")
    each = [{"task": "t", "each": True}]
    rig.put(job("j", task(sweep=SHEET, memory="{{ item.gb * attempt }}Gi"), task("u", sweep=SHEET, dependsOn=each)))
    assert rig.drain() == ["j/t/2", "j/u/2"]
    rig.restart()
    rig.put_sheet("id,gb\na,3\nb,1\nc,\n")
    assert sizes(rig) == {"j/t/1": Resources(1, 0, 3 * GI)}
    assert rig.drain() == ["j/t/1", "j/u/1"]
    assert rig.outcomes()["t/3"] == ("Failed", "InvalidRequest")


def test_a_templates_maximum_holds_after_an_edit_of_a_variable_or_a_sheet(make_rig):
    def version(factor):
        work = task(sweep=SHEET, cores="{{ item.n * vars.factor }}", maxParallel=1)
        return job("j", work, vars={"factor": factor}, template="students")

    rig = make_rig(cores=8)
    rig.put(job_template(constraints={"resources.max": {"max": 4}}))
    rig.put_sheet("id,n\na,1\nb,3\nc,1\nd,2\n")
    rig.put(version(1))
    rig.put(version(2))
    rig.put_sheet("id,n\na,1\nb,3\nc,4\nd,2\n")
    assert rig.drain() == ["j/t/1", "j/t/4"]
    assert rig.outcomes()["t/2"] == rig.outcomes()["t/3"] == ("Failed", "OverJobLimit")


def test_numbers_that_arithmetic_leaves_inexact_or_tiny_are_valid(make_rig):
    rig = make_rig(cores=4)
    rig.put(job("j", task(sweep={"values": [2**16]}, cores="{{ 0.3 / 0.1 }}", memory="{{ item / 2 ** 30 }}Gi")))
    size = sizes(rig)["j/t/1"]
    assert (size.cores, size.memory) == (3, pytest.approx(2**16, abs=1))
