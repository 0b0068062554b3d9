"""The two units under a real systemd. The tests share a guest, to which the node is added after the first ones."""

import pytest

from tests.support.manifests import job
from tests.system import manual
from tests.system.guest import until
from tests.system.services import LISTEN, Controller, add_node, follow_manual, override, with_options
from tests.system.work import Ledger, finish_gated_sweeps, start_gated_sweeps


@pytest.fixture(scope="module")
def printed_by_the_install(module_guest):
    return follow_manual(module_guest, manual.CONTROLLER_PAGE)


@pytest.fixture(scope="module")
def controller(module_guest, printed_by_the_install):
    return Controller(module_guest, "batch")


@pytest.fixture(scope="module")
def with_node(controller):
    override(controller.guest, "orchestrator", *with_options(controller.guest, LISTEN))
    controller.guest.run("systemctl restart orchestrator")
    add_node(controller)
    return controller


def main_pid(guest, unit):
    return int(guest.run(f"systemctl show --value -p MainPID {unit}").stdout)


def test_the_controller_installs_as_the_manual_says(module_guest, controller, printed_by_the_install):
    assert f"`serve`, process {main_pid(module_guest, 'orchestrator')}," in printed_by_the_install
    module_guest.run("cp /opt/clone/examples/systemd/hello.yaml /srv/jobs", user="batch")
    controller.reaches("Finished", "service-check")
    assert controller.cli("logs", "service-check").stdout == "running as batch on guest\n"


def test_a_signal_to_the_whole_unit_loses_the_tasks_whatever_they_exit_with(module_guest, controller):
    ledgers = {rerunnable: Ledger(module_guest, f"signalled-{rerunnable}".lower()) for rerunnable in (True, False)}
    for rerunnable, ledger in ledgers.items():
        controller.put(job(ledger.name, ledger.task(f"{ledger.trap}; {ledger.gate}", rerunnable=rerunnable)))
        ledger.reaches("trapping", 1)
    module_guest.run("systemctl kill orchestrator")
    for ledger in ledgers.values():
        ledger.reaches("trapped", 1)
        ledger.open_gate()
    controller.reaches("Finished", ledgers[True].name)
    assert (ledgers[True].count("start"), ledgers[True].count("end")) == ({1: 2}, {1: 1})
    controller.reaches("Failed", ledgers[False].name)
    assert [one["reason"] for one in controller.subtasks(ledgers[False].name)] == ["NodeLost"]
    assert ledgers[False].count("start") == {1: 1}


def stop(guest, unit, ledgers):
    guest.run(f"systemctl stop {unit}")
    for ledger in ledgers:  # so that the results have to wait for the service
        ledger.open_gate()
        ledger.reaches("end", 2)
    guest.run(f"systemctl start {unit}")


def restart(guest, unit, ledgers):
    guest.run(f"systemctl restart {unit}")


def kill(guest, unit, ledgers):
    killed = main_pid(guest, unit)
    guest.run(f"kill -9 {killed}")
    until(lambda: main_pid(guest, unit) not in (0, killed), f"systemd to start {unit} again")


def check_that_tasks_outlive(controller, unit, interrupt, nodes):
    guest = controller.guest
    ledgers = start_gated_sweeps(controller, f"{unit}-{interrupt.__name__}", nodes)
    warnings = guest.journal(unit).count("Found left-over process")
    interrupt(guest, unit, ledgers)
    finish_gated_sweeps(controller, ledgers)
    has_the_tasks = (unit == "orchestrator") == (nodes == ["guest"])
    if has_the_tasks and interrupt is not stop:  # a runner whose tasks have ended may exit
        assert guest.journal(unit).count("Found left-over process") > warnings
    assert "Traceback" not in guest.journal(unit)


@pytest.mark.parametrize("interrupt", [stop, restart, kill])
def test_tasks_outlive_the_controllers_service(controller, interrupt):
    check_that_tasks_outlive(controller, "orchestrator", interrupt, ["guest"])


@pytest.mark.parametrize(
    ("unit", "interrupt"),
    [("orchestrator-node", kill), ("orchestrator-node", restart), ("orchestrator-node", stop), ("orchestrator", kill)],
)
def test_a_joined_nodes_tasks_outlive_either_service(with_node, unit, interrupt):
    check_that_tasks_outlive(with_node, unit, interrupt, ["ws-01"])
