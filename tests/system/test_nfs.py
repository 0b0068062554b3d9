"""The watched folder and `workDir` on NFS with root squashed, under a controller that is root."""

from contextlib import contextmanager

import pytest

from tests.support.manifests import job, task, text_of
from tests.system.guest import until
from tests.system.services import JOBS, install_controller
from tests.system.work import Ledger

SHARED = f"{JOBS}/alice"
PRIVATE = "/mnt/home/alice"

# The short grace period lets clients work soon after a restart. With `actimeo=1`, no cache hides an outage for long.
SET_UP = f"""
useradd alice
install -d /export/jobs /export/home {JOBS} /mnt/home
install -d -o alice /export/jobs/alice
install -d -o alice -m 700 /export/home/alice
printf '[nfsd]\\nhost=127.0.0.1\\nvers3=n\\ngrace-time=10\\nlease-time=10\\n' > /etc/nfs.conf
echo '/export 127.0.0.1(rw,root_squash,no_subtree_check,fsid=0)' > /etc/exports
systemctl mask rpcbind.socket rpcbind rpc-statd rpc-statd-notify
systemctl start nfs-server
"""
MOUNT = f"""
mount -t nfs4 -o hard,actimeo=1 127.0.0.1:/jobs {JOBS}
mount -t nfs4 -o hard,actimeo=1 127.0.0.1:/home /mnt/home
"""


@pytest.fixture(scope="module")
def controller(module_guest):
    module_guest.run(SET_UP)
    controller = install_controller(module_guest, "--cores 4", as_root=True)
    module_guest.run(f"systemctl stop orchestrator; {MOUNT} systemctl start orchestrator")
    controller.is_up()
    assert not module_guest.succeeds(f"ls {PRIVATE}"), "root is not squashed"
    return controller


@contextmanager
def outage(controller):
    """Stops the NFS server, and enters once the controller has noticed."""
    controller.guest.run("systemctl stop nfs-server nfsdcld")  # the second would spin without the first
    try:
        until(lambda: "does not answer" in notice_of(controller), "the controller to notice the outage")
        yield
    finally:
        controller.guest.run("systemctl start nfs-server")


def notice_of(controller):
    status = controller.get("status")
    assert status, "the controller does not answer"
    return status["folderNotice"] or ""


def test_a_job_works_in_a_folder_that_root_cannot_enter(module_guest, controller):
    module_guest.run(f"cd {SHARED}; umask 077; printf 'word\\nred\\nblue\\n' > words.csv", user="alice")
    files = {"stdout": "{{ item.word }}.log", "outputs": ["{{ item.word }}.out"], "sweep": {"file": "words.csv"}}
    writing = task(command="id -un | tee {{ item.word }}.out", **files)
    controller.put(job("private", writing, workDir=PRIVATE), folder=SHARED, user="alice")
    controller.reaches("Finished", "private")
    assert module_guest.run(f"cd {PRIVATE}; stat -c %U red.* blue.*", user="alice").stdout == "alice\n" * 4
    for user in ("alice", "root"):
        assert controller.cli("logs", "private/t/1", user=user).stdout == "alice\n"
    controller.cli("check", "private")
    module_guest.run(f"rm {PRIVATE}/red.out", user="alice")
    assert "red.out" in controller.cli("check", "private", status=1).stderr


def test_a_manifest_that_root_cannot_read_is_submitted_by_its_owner(module_guest, controller):
    module_guest.write(f"{PRIVATE}/own.yaml", text_of(job("own", task(command="pwd"))), user="alice")
    controller.cli("submit", f"{PRIVATE}/own.yaml", user="alice")
    controller.reaches("Finished", "own")
    assert controller.cli("logs", "own", user="alice").stdout == f"{PRIVATE}\n"


def test_a_manifest_that_is_closed_to_root_is_reported_and_its_job_goes_on(module_guest, controller):
    ledger = Ledger(module_guest, "closed")
    controller.put(job("closed", ledger.task(ledger.gate)), folder=SHARED, user="alice")
    ledger.reaches("start", 1)
    module_guest.run(f"chmod 600 {SHARED}/closed.yaml", user="alice")
    until(lambda: controller.get("status")["invalidFiles"], "the file to be reported")
    told = controller.cli("sync", user="alice").stderr
    assert "Permission denied" in told
    assert "squash" in told
    ledger.open_gate()
    controller.reaches("Finished", "closed")
    module_guest.run(f"chmod 644 {SHARED}/closed.yaml", user="alice")
    until(lambda: not controller.get("status")["invalidFiles"], "the file to be read")
    ledger.shows_one_run_each(1)


def put_sweep_that_writes_to_nfs(controller, ledger):
    command = f"{ledger.gate}; echo {{{{ index }}}} > {ledger.name}-{{{{ index }}}}"
    sweep = ledger.task(command, sweep="1-6", maxParallel=2, rerunnable=False)
    controller.put(job(ledger.name, sweep, workDir=PRIVATE), folder=SHARED, user="alice")
    ledger.reaches("start", 2)


def check_that_the_sweep_finishes(controller, ledger):
    controller.reaches("Finished", ledger.name)
    ledger.shows_one_run_each(6)
    assert controller.guest.run(f"cat {PRIVATE}/{ledger.name}-?", user="alice").stdout.split() == list("123456")


def test_in_an_outage_the_controller_answers_and_cancels_nothing(module_guest, controller):
    ledger = Ledger(module_guest, "patient")
    put_sweep_that_writes_to_nfs(controller, ledger)
    with outage(controller):
        ledger.open_gate()
        assert f"{JOBS} does not answer" in controller.cli("status").stdout
        assert f"{JOBS} does not answer" in controller.cli("prune", "--confirm", status=1).stderr
        controller.submit(job("local"))
        controller.reaches("Finished", "local")
        assert controller.status("patient")["state"] == "Running"
        assert not ledger.count("end")
    check_that_the_sweep_finishes(controller, ledger)
    controller.put(job("later"), folder=SHARED, user="alice")
    controller.reaches("Finished", "later")
    assert not notice_of(controller)
    assert controller.get("status")["heldRemovals"] == []


def test_the_controller_is_restarted_in_an_outage(module_guest, controller):
    ledger = Ledger(module_guest, "restarted")
    put_sweep_that_writes_to_nfs(controller, ledger)
    with outage(controller):
        ledger.open_gate()
        module_guest.run("systemctl stop orchestrator")
        assert module_guest.run("systemctl show --value -p Result orchestrator").stdout == "success\n"
        module_guest.run("systemctl start --no-block orchestrator")
    controller.is_up()
    check_that_the_sweep_finishes(controller, ledger)
