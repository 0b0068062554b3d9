"""`doctor` against real installations, with each fault brought about."""

import ctypes
import json
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest

from orchestrator.host import installation
from tests.processes.test_users import ONE, OTHER, SECRET, cli_as, put_as
from tests.processes.test_users import workspace as shared_workspace  # noqa: F401
from tests.support import workspace as workspaces
from tests.support.manifests import cluster, job, job_template, node, task, template
from tests.support.network import HOST, Network, free_port
from tests.support.provisioning import Burst
from tests.support.receivers import HookServer, MailServer
from tests.support.workspace import needs_program, until, wait_for_file

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounts and other accounts need root")
slow = pytest.mark.slow


class Findings:
    def __init__(self, printed):
        self.report = json.loads(printed)

    def of(self, check, subject=None):
        """The check's findings about a subject, each as its result and message."""
        found = [one for one in self.report["items"] if (one["check"], one["subject"]) == (check, subject)]
        assert all(one["help"] for one in found if one["result"] in ("fault", "warning")), "it says what to do"
        return "\n".join(f"{one['result']}: {one['message']}" for one in found)


def doctor(workspace, *options, status):
    return Findings(workspace.cli("doctor", "-o", "json", *options, status=status).stdout)


def serve(workspace, *documents):
    for document in documents:
        workspace.put(document)
    workspace.serve()
    until(lambda: workspace.cli("sync", status=None).returncode == 0, "the controller's socket")


@contextmanager
def started_through(*prefix):
    """Puts a program in front of the commands that are started meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workspaces, "ORCHESTRATOR", [*map(str, prefix), *workspaces.ORCHESTRATOR])
        yield


def with_clock(offset):
    """The library is loaded directly, so that the process that is started is the command itself."""
    needs_program("faketime")
    library = subprocess.check_output(["faketime", "now", "printenv", "LD_PRELOAD"], text=True).strip()
    return started_through("env", f"LD_PRELOAD={library}", f"FAKETIME={offset}", "FAKETIME_DONT_FAKE_MONOTONIC=1")


def after(script):
    """Gives the commands mounts of their own, which a script sets up."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("mounts of one's own need root")
    return started_through("unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh")


@contextmanager
def hung_mount(folder):
    """Mounts a FUSE file system whose server never answers."""
    libc = ctypes.CDLL(None)
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("FUSE is not available")
    with open("/dev/fuse", "r+b", buffering=0) as device:
        options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0"
        if libc.mount(b"hung", bytes(folder), b"fuse", 0, options.encode()):
            pytest.skip("mounting FUSE needs root")
        try:
            yield
        finally:
            device.close()
            libc.umount2(bytes(folder), 2)  # MNT_DETACH


def test_a_sound_installation_passes_and_its_trial_is_neither_reported_nor_kept(workspace):
    rules = [{"when": ["Started", "Finished", "Failed", "Canceled"], "channel": "file"}]
    channels = {"file": {"command": ["sh", "-c", "cat >> told"]}}
    serve(workspace, cluster(enforce=["memory"], channels=channels, notify=rules), node("here"))
    found = doctor(workspace, "--nodes", status=0)
    assert (found.report["faults"], found.report["warnings"]) == (0, 1 + ("warning" in found.of("disk")))
    assert found.of("backup") == "warning: there has been no backup"
    assert found.of("version", "here") == f"ok: {installation.version()}"
    assert found.of("enforcement", "here") == "ok: enforces memory by watch"
    for check in ("node", "clock", "folder", "accounts", "task"):
        assert found.of(check, "here").startswith("ok")

    workspace.cli("submit", "--name", "doctor-trial-of-mine", "--", "true")
    until(lambda: len(workspace.lines("told")) >= 2, "the notices of the other job")
    assert {json.loads(line)["job"]["name"] for line in workspace.lines("told")} == {"doctor-trial-of-mine"}
    until(lambda: len(workspace.json("get", "jobs")["items"]) == 1, "the trial to be purged")
    assert workspace.status("doctor-trial-of-mine")["state"] == "Finished"


def test_with_no_state_it_says_so_and_makes_none(workspace):
    printed = workspace.cli("doctor", status=1).stdout
    assert f"there is no state folder at {workspace.state}\n" in printed
    assert printed.endswith("1 fault, 0 warnings\n")
    assert not workspace.state.exists()


@pytest.mark.parametrize("offset", [0, 4096], ids=["its header", "its pages"])
def test_a_damaged_database_is_a_fault_and_the_last_backup_is_named(workspace, offset):
    workspace.run(job())
    workspace.cli("backup", "saved.tar.gz")
    found = doctor(workspace, status=0)
    assert found.of("controller").startswith("warning: none is running")
    assert found.of("integrity") == "ok: the database is whole"
    with closing(sqlite3.connect(workspace.state / "state.db")) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with open(workspace.state / "state.db", "r+b") as database:
        database.seek(offset)
        database.write(b"\xff" * 40960)
    found = doctor(workspace, status=1)
    assert found.of("integrity").startswith("fault: the database is damaged")
    assert f"in {workspace.path}/saved.tar.gz, on the same disk as the state" in found.of("backup")


@slow
def test_a_lost_database_and_a_lost_folder_are_faults(workspace):
    serve(workspace, job("j", task(command="echo logged")))
    workspace.reaches("Finished")
    workspace.stop()
    shutil.rmtree(workspace.jobs)
    assert "No such file" in doctor(workspace, status=1).of("folder")
    for file in workspace.state.glob("state.db*"):
        file.unlink()
    assert "fault: the next controller begins in the recovery hold" in doctor(workspace, status=1).of("state")


@slow
def test_a_disk_that_is_small_full_or_read_only(workspace, small_disk):
    workspace.run(job())
    assert doctor(workspace, status=0).of("disk").startswith("warning: the state's disk has only")
    subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/filler", "bs=64k"], capture_output=True)
    assert doctor(workspace, status=1).of("disk") == "fault: the state's disk is full"
    (small_disk / "filler").unlink()
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    assert doctor(workspace, status=1).of("disk").startswith("fault: the state's disk is read-only")


@slow
def test_backups_that_are_old_gone_overdue_or_failing(workspace):
    serve(workspace)
    workspace.cli("backup", "saved.tar.gz")
    (workspace.path / "saved.tar.gz").unlink()
    assert "No such file" in doctor(workspace, status=0).of("backup")
    with with_clock("+8d"):
        assert "over a week ago" in doctor(workspace, status=0).of("backup")
    workspace.put(cluster(backup={"to": "../backups", "every": "1h"}))
    until(lambda: "/backups/" in doctor(workspace, status=0).of("backup"), "the first automatic backup")
    with with_clock("+3h"):
        assert "although one is due every 1h" in doctor(workspace, status=1).of("backup")
    workspace.put(cluster(backup={"to": "../no/such/folder"}))
    until(lambda: "fault: the automatic backup failed" in doctor(workspace, status=None).of("backup"), "the failure")


@slow
def test_a_state_on_a_hung_mount_does_not_hang_it(workspace):
    workspace.state.mkdir()
    with hung_mount(workspace.state):
        found = doctor(workspace, "--timeout", "1s", status=1)
    assert found.of("state") == "fault: the state folder gave no answer within 1s"


@slow
def test_a_frozen_runner_or_controller_does_not_hang_it(workspace):
    serve(workspace, node("here"))
    until(lambda: workspace.node_reasons() == {"here": "Ready"})
    workspace.runner.suspend()
    found = doctor(workspace, "--nodes", status=1)
    assert found.of("node", "here") == "fault: is connected, but its runner does not answer"
    assert found.of("task", "here").startswith("skipped")
    workspace.controller.send_signal(signal.SIGSTOP)
    found = doctor(workspace, "--timeout", "2s", status=1)
    assert found.of("controller") == "fault: the controller gave no answer within 2s"
    assert found.of("integrity").startswith("ok")


@slow
def test_clocks_and_nodes_that_are_away(workspace):
    network = Network(workspace)
    network.join("right", "gone")
    with with_clock("+10m"):
        network.join("fast")
    with with_clock("+20"):
        network.join("quick")
    workspace.put(node("never", local=False))
    network.nodes["gone"].kill()
    workspace.cli("sync")
    found = doctor(workspace, status=1)
    assert found.of("clock", "right").startswith("ok")
    assert found.of("clock", "fast") == "fault: is 10m ahead of the controller's"
    assert found.of("clock", "quick") == "warning: is 20s ahead of the controller's"
    assert found.of("node", "gone").startswith("fault")
    assert found.of("node", "never").startswith("warning: has not joined")

    (folder,) = workspace.path.glob("machines/nodes/right-*")
    assert "on the controller's machine" in workspace.cli("doctor", "--state", folder, status=1).stdout


@slow
@needs_root
def test_nodes_that_lack_the_folder_or_an_account(workspace):
    lab = workspace.path / "lab"
    (folder := lab / "jobs").mkdir(parents=True)
    workspace.jobs = folder
    network = Network(workspace)
    with after(f"mount -t tmpfs none {lab}"):
        network.join("missing")
    with after(f"mount -t tmpfs none {folder}"):
        network.join("empty")
    with after(f"grep -v ^{ONE}: /etc/passwd > passwd; mount --bind passwd /etc/passwd"):
        network.join("stranger")
    workspace.put(job("held", owner=ONE, desiredState="Held"))
    workspace.cli("sync")
    found = doctor(workspace, "--nodes", status=1)
    assert found.of("folder", "missing") == f"fault: does not see {folder}: No such file or directory"
    assert found.of("folder", "empty").endswith("so it may not be mounted")
    assert "could not enter its workDir" in found.of("task", "missing")
    assert found.of("task", "stranger") == "ok: ran a task as root"
    assert found.of("accounts", "stranger") == f"fault: there is no account {ONE}"
    assert found.of("accounts", "empty") == "ok: can run tasks as 2 owners"
    workspace.cli("cancel", "held")
    assert doctor(workspace, status=1).of("accounts", "stranger") == f"warning: there is no account {ONE}"


@slow
def test_a_node_whose_mount_hangs_answers_and_goes_on_working(workspace):
    lab, hung = workspace.path / "lab", workspace.path / "hung"
    workspace.jobs = lab / "jobs"
    workspace.jobs.mkdir(parents=True)
    hung.mkdir()
    network = Network(workspace)
    with hung_mount(hung):
        with after(f"mount -t tmpfs none {lab}; ln -s {hung} {workspace.jobs}"):
            network.join("n")
        found = doctor(workspace, status=1)
        assert found.of("folder", "n").endswith("its file system gave no answer within 4s")
        assert found.of("clock", "n").startswith("ok")
        workspace.put(job("j", task(workDir="/")))
        workspace.reaches("Finished")


@slow
def test_a_watched_folder_that_hangs_does_not_hang_it(workspace):
    serve(workspace)
    with hung_mount(workspace.jobs):
        found = doctor(workspace, "--timeout", "2s", status=1)
    assert found.of("folder") == f"fault: {workspace.jobs} gave no answer within 2s"


@slow
def test_a_busy_node_is_left_alone_and_its_trial_is_withdrawn(workspace):
    serve(workspace, node("here"), job("j", task(command=wait_for_file("go")), priority="Lowest"))
    workspace.has_running()
    assert doctor(workspace, "--nodes", "--timeout", "2s", status=0).of("task", "here").startswith("warning: no task")
    until(lambda: len(workspace.json("get", "jobs")["items"]) == 1, "the trial to be purged")
    assert [(one["state"], one["attempts"]) for one in workspace.subtasks()] == [("Running", 1)]


@slow
def test_a_trial_that_policy_refuses_is_a_warning(workspace):
    serve(workspace, node("here"), job_template("default", constraints={"priority": {"min": "Normal"}}))
    found = doctor(workspace, "--nodes", status=0)
    assert found.of("task", "here").startswith("warning: policy refused the job")


@slow
def test_limits_that_a_node_cannot_enforce_and_probes_that_do_not_work(workspace):
    def desk(name, probe):
        return template(name, nodes=[name], availability={"userActivity": {"probe": probe}})

    desks = [desk("broken", "no-such-program"), desk("used", "exit 1"), node("broken"), node("used")]
    workspace.put(*desks, node("huge", cores=5000), path="nodes.yaml")
    serve(workspace, cluster(enforce=["cores"]))
    until(lambda: workspace.cli("get", "nodes").stdout.count("the probe exited") == 2, "the probes")
    found = doctor(workspace, status=1)
    assert found.of("enforcement", "huge").startswith("fault: does not enforce cores: it offers 5,000 cores")
    assert found.of("desktop", "broken") == "fault: counts as in use, since the probe exited with code 127"
    assert found.of("desktop", "used") == "ok: its probes answer: command"


@slow
def test_a_desktop_that_no_probe_can_read(workspace):
    (programs := workspace.path / "bin").mkdir()
    session = "Class=user User=1 IdleHint=no Type=wayland Active=yes State=active"
    (programs / "loginctl").write_text(
        f"#!/bin/sh\n[ $1 = list-sessions ] && echo 'c2 1 user seat0' || printf '%s\\n' {session}\n"
    )
    (programs / "loginctl").chmod(0o755)
    workspace.env["PATH"] = f"{programs}:{workspace.env['PATH']}"
    desks = template(nodes=["desk"], availability={"userActivity": {"inputIdleFor": "1s"}})
    serve(workspace, desks, node("desk"))
    until(lambda: "no probe can read" in workspace.cli("get", "nodes").stdout, "the probes")
    assert "fault: counts as in use, since no probe can read" in doctor(workspace, status=1).of("desktop", "desk")


@slow
def test_a_deployer_that_keeps_failing_is_a_fault_and_having_no_node_yet_is_not(workspace):
    burst = Burst(workspace, deployer="missing.Cluster")
    until(lambda: workspace.cli("sync", status=None).returncode == 0, "the controller's socket")
    found = doctor(workspace, "--nodes", status=0)
    assert found.of("provision", "burst") == "ok: has 0 of 2 nodes"
    assert (found.of("node"), found.of("task")[:7]) == ("", "skipped")
    workspace.put(job("j"))
    burst.failure()
    workspace.cli("hold", "j")
    assert "No module named 'missing'" in doctor(workspace, status=None).of("provision", "burst")
    workspace.cli("resume", "j")
    until(lambda: workspace.log.count("ProvisioningFailed") > 1, "a second failure")
    assert doctor(workspace, status=1).of("provision", "burst").startswith("fault: has failed")


@slow
def test_a_provisioned_node_is_asked_and_tried_like_any_other(workspace):
    Burst(workspace, min=1)
    until(lambda: workspace.node_reasons() == {"burst-1": "Ready"}, "the node")
    found = doctor(workspace, "--nodes", status=0)
    for check in ("node", "version", "clock", "folder", "accounts", "task"):
        assert found.of(check, "burst-1").startswith("ok")


@slow
def test_channels_are_tried_and_nothing_is_sent(workspace):
    with closing(MailServer(workspace.path)) as mail, closing(HookServer()) as hook:
        workspace.env["SSL_CERT_FILE"] = str(mail.ca_file)
        (workspace.path / "wrong").write_text("wrong")
        (workspace.path / "urls").write_text(f"json://{hook.address}/")
        good = {
            "mail": {"email": mail.settings},
            "hook": {"webhook": {"url": hook.url}},
            "chat": {"apprise": {"urlFile": "../urls"}},
            "pager": {"command": ["touch", "paged"]},
        }
        bad = {
            "refused the login": {"email": mail.settings | {"passwordFile": "../wrong"}},
            "Connection refused": {"webhook": {"url": f"http://{HOST}:{free_port()}/{SECRET}"}},
            "cannot be read": {"webhook": {"url": hook.url, "secretFile": "../none"}},
            "is not a URL that Apprise knows": {"apprise": {"urlFile": "../wrong"}},
            "is missing": {"command": ["./no-such-program"]},
        }
        serve(workspace, cluster(channels=good | {f"bad-{n}": one for n, one in enumerate(bad.values())}))
        with_controller = doctor(workspace, status=1)
        workspace.stop()
        for found in (with_controller, doctor(workspace, status=1)):
            assert [found.of("channel", name)[:3] for name in good] == ["ok:"] * 4
            for number, message in enumerate(bad):
                assert found.of("channel", f"bad-{number}").startswith("fault")
                assert message in found.of("channel", f"bad-{number}")
            assert SECRET not in json.dumps(found.report)
        assert (mail.messages, hook.requests, (workspace.jobs / "paged").exists()) == ([], [], False)


@slow
def test_a_channel_whose_deliveries_fail(workspace):
    channels = {"pager": {"command": ["false"]}}
    serve(workspace, cluster(channels=channels), job(notify=[{"when": ["Finished"], "channel": "pager"}]))
    until(lambda: "failing since" in doctor(workspace, status=None).of("channel", "pager"), "the failure")


@slow
@needs_root
def test_an_ordinary_user_gets_their_own_account_and_no_secrets(shared_workspace):  # noqa: F811
    workspace = shared_workspace
    put_as(workspace, OTHER, job("theirs", desiredState="Held"), "theirs.yaml")
    serve(workspace, cluster(backup={"to": f"../{SECRET}/x"}, channels={"pager": {"command": [SECRET]}}), node("here"))
    until(lambda: SECRET in doctor(workspace, status=1).of("backup"), "the backup to fail")
    printed = cli_as(workspace, ONE, "doctor", "--nodes", "-o", "json", status=1)
    assert SECRET not in printed and OTHER not in printed
    found = Findings(printed)
    assert found.of("backup").startswith("fault: the automatic backup failed")
    assert found.of("accounts", "here") == f"ok: can run tasks as {ONE}"
    assert found.of("task", "here") == f"ok: ran a task as {ONE}"
    assert [found.of(*check)[:7] for check in (["integrity"], ["channel", "pager"])] == ["skipped"] * 2
    until(lambda: len(workspace.json("get", "jobs")["items"]) == 1, "the trial to be purged")
    workspace.stop()
    assert "ask an administrator to start it" in cli_as(workspace, ONE, "doctor", status=1)
