"""What `doctor` makes of states that are slow or hard to bring about with real processes."""

import click
import pytest
from msgspec.structs import replace

from orchestrator.cli.doctor import node_checks, provisioning_checks
from orchestrator.cli.doctor.command import _lines
from orchestrator.cli.doctor.findings import Check, report_of
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.deployers import Fault, WorkerReport
from orchestrator.model.protocol.inspections import Diagnosis, NodeFacts, NodeReport
from orchestrator.views.provisioning import provisioning_by_template
from tests.support.fake_deployer import ProvisioningRig
from tests.support.manifests import cluster, template

ANSWER = NodeReport(NodeFacts())


@pytest.fixture
def rig(make_rig):
    rig = make_rig(ProvisioningRig)
    rig.put(template("burst", provision={"deployer": "LocalCluster", "min": 1, "max": 1}))
    rig.wait(2)
    return rig


def finding(rig, check, name, report, **changes):
    """The one finding of a check about a node, which has given this report or is not connected."""
    (record,) = (replace(one, **changes) for one in rig.store.nodes() if one.name == name)
    diagnosis = Diagnosis(True, {name: report} if report else {}, ["root"], [], {})
    found = node_checks.nodes([record], rig.core.cluster, "/jobs", None, diagnosis)
    (one,) = (one for one in found if (one.check, one.subject) == (check, name))
    return f"{one.result}: {one.message}; {one.help}"


def test_a_node_that_is_being_provisioned_is_no_fault(rig):
    assert finding(rig, "node", "burst-1", None).startswith("skipped: has been requested")


def test_a_worker_that_is_away_is_not_said_to_have_an_agents_log(rig):
    rig.start("burst-1", is_worker=True)
    rig.lose("burst-1")
    found = finding(rig, "node", "burst-1", None)
    assert found.startswith("warning") and found.endswith("the log of its Dask worker")


def test_one_failure_of_a_deployer_is_a_warning_two_are_a_fault_and_a_node_that_joins_ends_it(rig):
    def result():
        (found,) = provisioning_checks.templates(provisioning_by_template(rig.store))
        return found.result

    for expected in ("warning", "fault"):
        rig.report(*rig.requested, WorkerReport(has_ended=True, fault=Fault("it refused")))
        assert result() == expected
        rig.wait(30)
    rig.start(*rig.requested)
    assert result() == "ok"


def test_a_node_that_is_offline_is_a_warning_and_one_that_is_paused_is_a_fault(rig):
    assert finding(rig, "node", "node", ANSWER, health_error="no room").startswith("fault: is paused: no room")
    rig.command(commands.SetNodeState(["node"], "Offline"))
    assert finding(rig, "node", "node", ANSWER).startswith("warning: takes no work: it was taken offline by root")


@pytest.mark.parametrize(
    ("offset", "error", "expected"),
    [
        (-90, 1, "fault: is 1m30s behind"),
        (61, 2, "warning"),
        (3, 1.5, "ok"),
        (4, 3, "skipped"),
    ],
)
def test_a_clock_is_given_the_benefit_of_the_time_that_the_messages_took(rig, offset, error, expected):
    report = replace(ANSWER, clock_offset=offset, clock_error=error)
    assert finding(rig, "clock", "node", report).startswith(expected)


def test_a_runner_that_may_not_enter_the_folder_is_a_warning(rig):
    report = NodeReport(NodeFacts(folder_doubt="Permission denied"))
    assert finding(rig, "folder", "node", report).startswith("warning: may not see /jobs: Permission denied")


def test_a_runner_that_is_too_old_to_enforce_limits_is_a_warning(rig):
    rig.put(cluster(enforce=["memory"]))
    old = replace(rig.runner.hello(), revision=0, limit_support=None)
    rig.core.node_reported(rig.now, "node", old)
    rig.exchange()
    assert finding(rig, "enforcement", "node", NodeReport()).startswith("warning: does not enforce memory")


def test_the_table_shortens_a_list_of_sound_nodes_but_names_every_faulty_one():
    checks = [Check("node", f"n{number}") for number in range(7)]
    report = report_of([*(one.ok("answers") for one in checks), *(one.fault("is away", "look") for one in checks)])
    assert [" ".join(click.unstyle(line).split()) for line in _lines(report)] == [
        "ok node n0, n1, n2, n3, n4 and 2 more: answers",
        "fault node n0, n1, n2, n3, n4, n5, n6: is away",
        "help: look",
        "7 faults, 0 warnings",
    ]
