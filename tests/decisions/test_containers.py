"""`container`: where its jobs are placed, what it outdates, and how a template restricts it."""

import pytest
from msgspec.structs import replace

from orchestrator.model.spec.specs import job_spec
from tests.support.manifests import job, job_template, task

IMAGE = {"image": "{{ vars.image }}", "mounts": ["data"]}
VARS = {"image": "old", "other": "old"}


def connect(rig, runtimes, **changes):
    rig.core.node_reported(rig.now, "node", replace(rig.runner.hello(), container_runtimes=runtimes, **changes))
    rig.exchange()


@pytest.mark.parametrize(
    ("image", "has", "needs"),
    [
        ("debian", [], "apptainer or podman"),
        ("a.sif", ["podman"], "apptainer"),
        ("localhost/a", ["apptainer"], "podman"),
    ],
)
def test_a_job_waits_for_a_node_that_can_run_its_image(rig, image, has, needs):
    connect(rig, has)
    rig.put(job(container=IMAGE, vars={"image": image}), job("plain"), path="both.yaml")
    assert (rig.running, rig.state()) == (["plain/t"], ("Queued", "NeverFits"))
    explanation = rig.explain()
    assert [node["reason"] for node in explanation["nodes"]] == ["NoContainerRuntime"]
    assert explanation["help"].startswith(f"install {needs} on a node")
    rig.drain()
    connect(rig, needs.split()[-1:])
    assert rig.running == ["j/t"]


def test_a_runner_of_an_earlier_release_is_named_as_the_cause(rig):
    connect(rig, [], revision=0)
    rig.put(job(container={"image": "a"}))
    assert [node["reason"] for node in rig.explain()["nodes"]] == ["OldRunner"]


def test_what_a_node_lacked_before_a_restart_is_not_held_against_it(rig):
    rig.put(job(container={"image": "a"}))
    assert rig.state() == ("Queued", "NeverFits")
    rig.load()
    assert rig.state()[1] != "NeverFits"


@pytest.mark.parametrize(
    ("edit", "outdated"),
    [
        ({"vars": VARS | {"image": "new"}}, True),
        ({"vars": VARS | {"other": "new"}}, False),
        ({"container": False}, True),
        ({"container": IMAGE | {"mounts": ["other"]}}, True),
        ({"container": IMAGE | {"mounts": [{"source": "data", "target": "/in"}]}}, True),
        ({"container": IMAGE | {"mounts": [{"source": "data", "readOnly": True}]}}, False),
        ({"container": IMAGE | {"image": "old"}}, False),
    ],
)
def test_work_is_outdated_if_its_container_would_differ(rig, edit, outdated):
    connect(rig, ["podman"])
    fields = {"container": IMAGE, "vars": VARS}
    rig.put(job(**fields))
    rig.drain()
    rig.put(job(**fields | edit))
    assert (rig.state()[0], rig.conditions()) == ("Finished", ["Outdated"] * outdated)


def test_a_container_that_is_turned_off_has_the_hash_of_none():
    manifests = (job(), job("j", task(container=False), container={"image": "a"}))
    assert len({job_spec(manifest).tasks[0].command_hash for manifest in manifests}) == 1


ALLOWED = {"allowed": ["debian:12", "/images/*", "lab/[a]"]}


@pytest.mark.parametrize(
    ("rule", "fields", "refusal"),
    [
        (ALLOWED, {}, None),
        (ALLOWED, {"container": {"image": "docker://debian:12"}}, None),
        (ALLOWED, {"container": {"image": "/images/{{ vars.good }}"}}, None),
        (ALLOWED, {"container": {"image": "/images/{{ vars.bad }}"}}, "has the image /images/../a.sif, but"),
        (ALLOWED, {"container": {"image": "/images/{{ item }}"}, "sweep": "1-2"}, "not known until it runs"),
        (ALLOWED, {"container": {"image": "/images/{{ vars.good }}"}, "templating": False}, "allows only"),
        (ALLOWED, {"container": {"image": "/Images/a.sif"}}, "allows only debian:12, /images/*"),
        (ALLOWED, {"container": {"image": "lab/a"}}, "allows only"),
        (ALLOWED, {"container": False}, "task t has no container"),
        (ALLOWED, {"container": False, "type": "NodePrep"}, "task t has no container"),
        (ALLOWED | {"required": False}, {"container": False}, None),
        ({"required": True}, {"container": False}, "requires one"),
        ({"required": True}, {"container": {"image": "{{ item }}"}, "sweep": "1-2"}, None),
    ],
)
def test_a_template_restricts_the_image_of_every_task(rig, rule, fields, refusal):
    connect(rig, ["apptainer"])
    defaults = {"container": {"image": "debian:12"}}
    rig.put(job_template("default", defaults=defaults, constraints={"container.image": rule}))
    rig.put(job("j", task(**fields), task("other"), vars={"good": "a.sif", "bad": "../a.sif"}))
    assert rig.state()[0] == ("Failed" if refusal else "Running")
    assert (refusal or "") in rig.status()["message"]


def test_a_job_cannot_turn_off_the_container_that_its_template_requires(rig):
    defaults = {"container": {"image": "debian:12"}}
    rig.put(job_template("default", defaults=defaults, constraints={"container.image": ALLOWED}))
    rig.put(job(container=False))
    assert rig.state() == ("Failed", "RefusedByTemplate")


def test_items_with_their_own_requests_wait_for_a_runtime_and_do_not_fail(rig):
    connect(rig, [])
    rig.put(job("j", task(sweep="1-2", memory="{{ index }}Gi"), container={"image": "debian"}))
    assert (rig.running, rig.status()["counts"]["failed"]) == ([], 0)
    connect(rig, ["podman"])
    assert rig.running == ["j/t/1", "j/t/2"]
