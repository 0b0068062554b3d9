"""Reboots and power cuts in the middle of sweeps, on the controller's own node and on one that has joined."""

import pytest

from tests.support.manifests import cluster, job, node, task
from tests.system.guest import Guest, until
from tests.system.services import JOBS, NODES, install_cluster
from tests.system.work import Ledger

LAST = 40


@pytest.fixture(scope="module")
def controller(module_guest):
    controller = install_cluster(module_guest, local_cores=6)
    controller.put(node("ws-01", local=False, cores=4))
    module_guest.run("sync")
    return controller


def start_sweeps(controller, name):
    """Starts a rerunnable sweep and another on each node. The first and last sub-task of each wait at the gate."""
    sweeps = []
    for node_name in NODES:
        for rerunnable in (True, False):
            ledger = Ledger(controller.guest, f"{name}-{node_name}-{'again' if rerunnable else 'once'}")
            command = f"{ledger.trap}; case {{{{ index }}}} in 1|{LAST}) {ledger.gate};; *) sleep 0.5;; esac"
            sweep = ledger.task(command, sweep=f"1-{LAST}", maxParallel=2, rerunnable=rerunnable)
            controller.put(job(ledger.name, sweep, requestedNodes=node_name))
            sweeps.append((ledger, rerunnable))
    controller.guest.run("sync")
    for ledger, _ in sweeps:
        ledger.reaches("end", 3)
    return sweeps


def finished_indexes(controller, name):
    return {one["index"] for one in controller.subtasks(name) if one["state"] == "Finished"}


def check_sweep(controller, ledger, rerunnable, finished_before):
    controller.has_ended(ledger.name)
    starts = ledger.count("start")
    finished = finished_indexes(controller, ledger.name)
    failures = {one["index"]: one["reason"] for one in controller.subtasks(ledger.name) if one["state"] != "Finished"}
    assert finished_before <= finished <= ledger.count("end").keys()
    assert {starts[index] for index in finished_before} == {1}
    if rerunnable:
        assert (len(finished), starts[1], max(starts.values())) == (LAST, 2, 2)
    else:
        assert set(starts.values()) == {1}
        assert failures[1] == "NodeLost"
        assert set(failures.values()) == {"NodeLost"}
        assert len(failures) <= 2


def cut_and_restore_power(guest):
    guest.cut_power()
    guest.boot()


def enforce_with_cgroups(controller):
    def methods():
        return [one["status"]["limits"]["memory"]["method"] for one in controller.get("nodes")["items"]]

    controller.put(cluster(nodeTimeout="10m", enforce=["memory"]))
    until(lambda: methods() == ["cgroup"] * len(NODES), "cgroups on both nodes")


@pytest.mark.parametrize(
    ("name", "interrupt"), [("reboot", Guest.reboot), ("cut", cut_and_restore_power), ("cgroups", Guest.reboot)]
)
def test_sweeps_and_acknowledged_commands_survive(module_guest, controller, name, interrupt):
    if name == "cgroups":
        enforce_with_cgroups(controller)
    for fate in ("canceled", "held"):
        controller.submit(job(f"{name}-{fate}", requestedNodes="absent"))
    sweeps = start_sweeps(controller, name)
    finished_before = [finished_indexes(controller, ledger.name) for ledger, _ in sweeps]
    controller.command("Cancel", target={"job": f"{name}-canceled"})
    controller.command("Hold", target={"job": f"{name}-held"})
    controller.submit(job(f"{name}-submitted"))
    interrupt(module_guest)

    for ledger, _ in sweeps:
        assert (1 in ledger.count("trapped")) is (interrupt is Guest.reboot)
        ledger.open_gate()
    controller.is_up()
    assert controller.status(f"{name}-canceled")["state"] == "Canceled"
    assert f"{name}-held" in [one["metadata"]["name"] for one in controller.get("jobs?state=Held")["items"]]
    controller.reaches("Finished", f"{name}-submitted")
    for (ledger, rerunnable), finished in zip(sweeps, finished_before, strict=True):
        check_sweep(controller, ledger, rerunnable, finished)


def test_a_power_cut_loses_what_was_not_synced_and_the_manual_says_how_to_find_it(module_guest, controller):
    # The kernel would otherwise write the files by itself after half a minute. An interval of 0 would not do,
    # since the first write of each cgroup then wakes the flusher at once.
    module_guest.run("sysctl vm.dirty_writeback_centisecs=360000 vm.dirty_expire_centisecs=360000")
    careless = task("careless", "echo data > careless", outputs=[{"path": "careless", "minSize": 1}])
    careful = task("careful", "echo data > careful && sync careful .", outputs=[{"path": "careful", "minSize": 1}])
    controller.put(job("writers", careless, careful, requestedNodes="guest", desiredState="Held"))
    until(lambda: controller.status("writers").get("reason") == "Held", "the job to be held")
    module_guest.run("sync")  # the manifest must outlast the cut, and the job must not have written yet
    controller.put(job("unsynced"))
    controller.reaches("Finished", "unsynced")
    controller.cli("resume", "writers")
    controller.reaches("Finished", "writers")
    cut_and_restore_power(module_guest)

    controller.is_up()
    assert (module_guest.lines(f"{JOBS}/careless"), module_guest.lines(f"{JOBS}/careful")) == ([], ["data"])
    assert module_guest.lines(f"{JOBS}/unsynced.yaml") == []
    assert [controller.status(name)["state"] for name in ("writers", "unsynced")] == ["Finished", "Finished"]
    assert "careless" in controller.cli("check", "writers", status=1).stderr
    controller.cli("rerun", "--outdated", "writers")
    controller.reaches("Finished", "writers")
    assert module_guest.lines(f"{JOBS}/careless") == ["data"]


def test_the_guests_disk_forgets_what_it_was_not_told_to_flush(module_guest):
    def written_sectors():
        data = module_guest.run("dd if=/dev/vda iflag=direct count=2 status=none").stdout
        return [data[start : start + 512] == "0" * 512 for start in (0, 512)]

    # ext4 leaves the first two sectors unused, and flushes nothing while it is frozen.
    write = "printf %0512d 0 | dd of=/dev/vda oflag=direct iflag=fullblock status=none"
    module_guest.run(f"fsfreeze --freeze /; {write} seek=0 conv=fsync; {write} seek=1")
    assert written_sectors() == [True, True]
    cut_and_restore_power(module_guest)
    assert written_sectors() == [True, False]
