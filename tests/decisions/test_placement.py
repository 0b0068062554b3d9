"""Which nodes a job gets, and how much of them."""

import pytest

from orchestrator.core.placement.eligibility import whole_option
from tests.support.manifests import cluster, job, job_template, node, task

MANY = task(sweep="1-99")


@pytest.fixture
def rig(rig):
    rig.put(
        node("a", cores=2, memory="8Gi", groups=["lab"]),
        node("b", cores=4, sockets=2, memory="16Gi", gpus=2, groups=["Lab", "big"]),
        node("c", cores=8, sockets=2, memory="16Gi", groups=["big"]),
    )
    return rig


def test_local_nodes_take_the_place_of_the_machine(rig):
    assert list(rig.node_states()) == ["a", "b", "c"]
    rig.remove("a.yaml")
    rig.advance(6)
    assert rig.node_states() == {"node": ("Online", "Ready")}


@pytest.mark.parametrize(
    ("spec", "allocation"),
    [
        ({}, {"a": 2, "b": 4, "c": 8}),
        ({"resources": {"max": 3}}, {"a": 2, "b": 1}),
        ({"resources": {"unit": "Node", "max": 2}}, {"a": 2, "b": 4}),
        ({"resources": {"unit": "Socket", "max": 4}}, {"a": 2, "b": 4, "c": 4}),
        ({"nodeGroups": ["LAB", "big"]}, {"b": 4}),
        ({"nodeGroups": ["lab", "big"], "nodeGroupOp": "Union"}, {"a": 2, "b": 4, "c": 8}),
        ({"nodeGroups": ["lab", "big"], "nodeGroupOp": "Uniform"}, {"a": 2, "b": 4}),
        ({"nodeGroups": ["lab", "big"], "nodeGroupOp": "Uniform", "resources": {"min": 7}}, {"b": 4, "c": 8}),
        ({"requestedNodes": ["A", "c"], "excludedNodes": "C"}, {"a": 2}),
        ({"nodeFilter": {"minCores": 3, "maxCores": 4}}, {"b": 4}),
        ({"nodeFilter": {"minMemory": "9Gi"}}, {"b": 4, "c": 8}),
        ({"nodeFilter": {"maxMemory": "8Gi"}}, {"a": 2}),
        ({"orderBy": ["Memory", "-Cores"], "resources": {"max": 5}}, {"b": 4, "c": 1}),
        ({"orderBy": "Cores", "singleNode": True}, {"c": 8}),
        ({"singleNode": True, "resources": {"min": 3}}, {"b": 4}),
    ],
    ids=str,
)
def test_a_sweep_takes_all_that_it_is_allowed(rig, spec, allocation):
    rig.put(job("j", MANY, **spec))
    rig.end("j/t/1")
    assert (rig.allocation(), len(rig.running)) == (allocation, sum(allocation.values()))


@pytest.mark.parametrize(
    ("fields", "spec", "allocation", "cores"),
    [
        ({}, {"resources": {"min": 3}}, {"a": 2, "b": 1}, 1),
        ({}, {"resources": {"unit": "Node"}}, {"a": 2}, 1),
        ({}, {"resources": {"unit": "Gpu", "min": 2}}, {"b": 2}, 1),
        ({"cores": 3}, {"resources": {"unit": "Socket"}}, {"b": 4}, 3),
        ({"cores": 3}, {"resources": {"max": 3}}, {"b": 3}, 3),
        ({"cores": 3, "spread": True}, {}, {"a": 2, "b": 1}, 3),
        ({"cores": {"min": 9, "max": 99}, "spread": True}, {}, {"a": 2, "b": 4, "c": 8}, 14),
        ({"nodes": 2}, {"nodeGroups": "big"}, {"b": 4, "c": 8}, 12),
        ({"sockets": 2}, {}, {"b": 4}, 4),
        ({"memory": "9Gi"}, {}, {"b": 1}, 1),
        ({"requiredNodes": "C"}, {}, {"c": 1}, 1),
        ({"requiredNodes": ["c", "a"]}, {}, {"c": 1, "a": 1}, 2),
        ({"exclusive": True}, {"requestedNodes": "b"}, {"b": 4}, 4),
    ],
    ids=str,
)
def test_one_task(rig, fields, spec, allocation, cores):
    rig.put(job("j", task(**fields), **spec))
    grant = rig.held("j/t").grant
    assert (rig.allocation(), grant.size.cores + grant.cores_elsewhere) == (allocation, cores)
    assert (rig.drain(), rig.state()[0], rig.allocation()) == (["j/t"], "Finished", {})


def test_the_gpu_unit_caps_the_gpus_that_a_job_holds(rig):
    rig.put(job("j", task(sweep="1-9", gpus=1), resources={"unit": "Gpu", "max": 1}))
    assert rig.placed == {"j/t/1": "b"}


def test_a_job_grows_as_cores_come_free_and_shrinks_to_its_minimum(rig):
    rig.put(job("busy", task(cores=8)))
    rig.put(job("j", task(sweep="1-9"), resources={"min": 2}))
    assert rig.allocation() == {"a": 2, "b": 4}
    rig.end("busy/t")
    assert rig.allocation() == {"a": 2, "b": 4, "c": 3}
    for index in range(1, 9):
        rig.end(f"j/t/{index}")
    assert (sum(rig.allocation().values()), rig.running) == (2, ["j/t/9"])


def test_a_job_waits_for_its_minimum_and_reserves_it(rig):
    for document in (job("busy", task(cores=8)), job("j", resources={"min": 14}), job("small")):
        rig.put(document)
    assert (rig.running, rig.state()) == (["busy/t"], ("Queued", "WaitingForResources"))
    assert rig.drain() == ["busy/t", "j/t", "small/t"]


def test_nodes_that_the_waiting_job_cannot_use_stay_open(rig):
    for document in (job("busy", requestedNodes="c"), job("j", task(cores=8)), job("small", MANY)):
        rig.put(document)
    assert rig.allocation("small") == {"a": 2, "b": 4}


def test_an_exclusive_job_waits_for_an_empty_node_and_keeps_others_off_it(rig):
    rig.put(job("busy", requestedNodes="c"))
    rig.put(job("j", task(sweep="1-3"), exclusive=True, requestedNodes="c"))
    rig.put(job("other", requestedNodes="c"))
    assert rig.running == ["busy/t"]
    rig.end("busy/t")
    assert rig.running == ["j/t/1", "j/t/2", "j/t/3"]


def test_a_job_whose_next_task_does_not_fit_what_it_holds_queues_for_what_does(rig):
    rig.put(job("j", task("first"), task("wide", cores=4, dependsOn="first"), resources={"min": 4, "max": 4}))
    assert rig.allocation() == {"a": 2, "b": 2}
    rig.end("j/first")
    assert (rig.placed, rig.allocation()) == ({"j/wide": "b"}, {"b": 4})


def test_run_until_canceled_keeps_its_minimum_for_tasks_added_later(rig):
    rig.put(job(runUntilCanceled=True, resources={"min": 2}))
    rig.drain()
    assert (rig.state()[0], rig.allocation()) == ("Running", {"a": 2})
    rig.do("Modify", "j", tasks=[task("more")])
    assert rig.drain() == ["j/more"]
    rig.do("Cancel", "j")
    assert (rig.state()[0], rig.allocation()) == ("Canceled", {})
    rig.do("Resume", "j")
    assert (rig.state()[0], rig.allocation()) == ("Running", {"a": 2})


@pytest.mark.parametrize(
    ("spec", "said"),
    [({"nodeGroups": "ghost"}, "a is not in its nodeGroups"), ({"resources": {"min": 15}}, "15 cores")],
)
def test_a_job_that_no_nodes_suit_says_why(rig, spec, said):
    rig.put(job(**spec), job("next"))
    assert (rig.state(), said in rig.status()["message"], rig.running) == (("Queued", "NeverFits"), True, ["next/t"])


def test_a_retry_goes_to_another_node_where_there_is_one(rig):
    rig.put(job("j", task(retries=1)), job("k", task(retries=1), requestedNodes="a"))
    rig.fail("j/t")
    rig.fail("k/t")
    assert rig.placed == {"j/t": "b", "k/t": "a"}


@pytest.mark.parametrize("spec", [{"singleNode": True}, {"nodeGroups": ["x", "y"], "nodeGroupOp": "Uniform"}])
def test_a_retry_stays_on_its_node_if_the_other_is_below_the_jobs_minimum(make_rig, spec):
    rig = make_rig()
    rig.put(node("big", cores=4, groups="x"), node("small", cores=2, groups="y"))
    rig.put(job("j", task(retries=1), resources={"min": 3}, **spec))
    rig.do("Hold", "j")  # so that it gives its node back
    rig.fail("j/t")
    rig.do("Resume", "j")
    assert rig.placed == {"j/t": "big"}


def test_a_retry_stays_on_its_node_if_the_other_would_take_its_owner_over_a_limit(make_rig):
    rig = make_rig()
    rig.put(cluster(scheduling={"limits": {"default": {"cores": 3}}}), node("a", cores=2), node("b", cores=4))
    rig.put(job("j", task(retries=1, exclusive=True)))
    rig.fail("j/t")
    assert rig.placed == {"j/t": "a"}


def test_a_node_that_is_made_smaller_drains_down_to_its_size(make_rig):
    rig = make_rig()
    rig.put(node("a", cores=3), job("j", MANY))
    rig.put(node("a", cores=1), job("j", MANY))
    for index in (1, 2, 3):
        rig.end(f"j/t/{index}")
    assert rig.running == ["j/t/4"]


def test_a_wide_job_does_not_wait_on_a_node_that_an_endless_job_has_part_of(make_rig):
    rig = make_rig()
    rig.put(node("a", cores=4), node("b", cores=4), job("endless", task(type="Service")))
    for document in (job("busy", task(sweep="1-4"), requestedNodes="b"), job("j", task(cores=4)), job("small", MANY)):
        rig.put(document)
    for index in range(1, 5):
        rig.end(f"busy/t/{index}")
    assert rig.placed["j/t"] == "b"


def test_a_job_gets_its_choice_of_the_runners_that_start_together(make_rig):
    rig = make_rig()
    rig.put(node("a"), node("b", cores=2), job(orderBy="Cores"))
    assert rig.placed == {"j/t": "b"}


def test_a_runner_that_never_starts_is_not_waited_for_long(make_rig):
    rig = make_rig()
    rig.put(node("a"))
    rig.connect = lambda: None
    rig.put(node("b"), job())
    assert (rig.running, rig.core.seconds_to_next_timer(rig.now)) == ([], 5)
    rig.advance(5)
    assert rig.placed == {"j/t": "a"}


def test_a_new_node_does_not_take_another_nodes_gpu(make_rig):
    rig = make_rig(gpus=2)
    rig.put(node("m", gpus=1))
    rig.put(node("a", gpus=1))
    assert {record.name: record.gpus for record in rig.store.nodes()} == {"m": ["0"], "a": ["1"]}


def test_a_whole_node_is_all_its_sockets_even_if_its_cores_do_not_divide(make_rig):
    rig = make_rig()
    rig.put(node("a", cores=5, sockets=2), job("j", task(exclusive=True), resources={"unit": "Socket", "max": 2}))
    assert rig.allocation() == {"a": 5}


@pytest.mark.parametrize(
    ("fields", "spec", "allocation"),
    [
        ({"nodeGroups": "BIG"}, {}, {"b": 4, "c": 8}),
        ({"nodeGroups": "big"}, {"nodeGroups": "lab"}, {"b": 4}),
        ({"nodeGroups": ["lab", "big"]}, {"nodeGroups": ["lab", "big"], "nodeGroupOp": "Union"}, {"b": 4}),
        ({"nodeGroups": "big", "nodes": 2}, {}, {"b": 4, "c": 8}),
        ({"nodeGroups": "big", "cores": 11, "spread": True}, {}, {"b": 4, "c": 7}),
        ({"nodeGroups": "big"}, {"singleNode": True}, {"b": 4}),
    ],
    ids=str,
)
def test_a_task_keeps_to_its_own_groups_within_the_jobs(rig, fields, spec, allocation):
    rig.put(job("j", MANY | fields, **spec))
    assert rig.allocation() == allocation


def test_a_job_moves_to_the_groups_of_its_next_task_and_short_sub_tasks_stay_there(rig):
    rig.task_duration = 0.001
    later = task("later", sweep="1-40", nodeGroups="big", dependsOn="first")
    rig.put(job("j", task("first"), later, resources={"min": 3}))
    assert rig.placed == {"j/first": "a"}
    rig.end("j/first")
    used = set()
    while rig.running:
        used.update(rig.placed.values())
        rig.end(rig.running[0])
    assert (used, rig.state()[0]) == ({"b", "c"}, "Finished")


def test_a_task_that_waits_for_its_group_reserves_no_other_node_and_explains_it(rig):
    for document in (job("busy", MANY, nodeGroups="big"), job("j", task(nodeGroups="big")), job("small")):
        rig.put(document)
    verdicts = {one["name"]: one["reason"] for one in rig.explain()["nodes"]}
    assert (rig.placed["small/t"], verdicts) == ("a", {"a": "WrongGroup", "b": "Busy", "c": "Busy"})


def test_a_task_whose_groups_have_no_node_never_fits_until_one_joins_them(rig):
    rig.put(job("j", task(nodeGroups="gpu"), nodeGroups="lab"))
    assert rig.state() == ("Queued", "NeverFits")
    assert "task t needs 1 core in gpu, but a is not in its tasks' nodeGroups (gpu)" in rig.status()["message"]
    rig.put(node("a", cores=2, memory="8Gi", groups=["lab", "gpu"]))
    assert rig.placed == {"j/t": "a"}


@pytest.mark.parametrize("document", [job("j", task(nodeGroups="gpu")), job("j", task(), nodeGroups="gpu")])
def test_a_job_that_waits_for_an_offline_node_says_why_an_online_one_will_not_do(rig, document):
    rig.put(node("a", cores=2, groups=["gpu"], desiredState="Offline"), node("b", cores=2))
    rig.put(document)
    assert rig.state() == ("Queued", "WaitingForNodes")
    assert "; b is not in" in rig.status()["message"]


def test_a_template_limits_the_groups_that_a_task_may_name(rig):
    rig.put(job_template("default", constraints={"nodeGroups": {"required": ["lab"], "allowed": ["lab", "big"]}}))
    rig.put(job("j", task(nodeGroups="big"), nodeGroups="lab"), job("k", task(nodeGroups="gpu"), nodeGroups="lab"))
    assert rig.placed == {"j/t": "b"}
    assert "nodeGroups of task t is gpu" in rig.status("k")["message"]


@pytest.mark.parametrize(
    ("request_", "resources", "nodes"),
    [
        ({"nodes": 1}, {"unit": "Core", "max": 3}, ["small"]),
        ({"spread": True, "exclusive": True}, {"max": 3}, ["small"]),
        ({"spread": True, "cores": 6}, {"unit": "Node", "max": 1}, ["wide"]),
    ],
)
def test_a_task_that_spans_nodes_takes_others_if_the_first_are_over_its_jobs_maximum(
    make_rig, request_, resources, nodes
):
    rig = make_rig()
    rig.put(node("first", cores=4), node("small", cores=2), node("wide", cores=6))
    rig.put(job("j", task(**request_), resources=resources))
    assert (rig.running, [*rig.allocation()]) == (["j/t"], nodes)


def test_whether_a_request_fits_on_empty_nodes_does_not_depend_on_the_nodes_that_its_job_holds(make_rig):
    rig = make_rig()
    rig.put(node("a", cores=1), node("b", cores=1))
    rig.put(job("j", task(requiredNodes="b")))
    assert [one.name for one in whole_option(rig.world, rig.world.jobs[1], "")] == ["a", "b"]
