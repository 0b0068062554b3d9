"""The command line on another machine."""

import getpass
import json
import re
import signal
import subprocess
from contextlib import closing

import pytest

from orchestrator.cli import client
from orchestrator.cli.options import find_state_or_server
from orchestrator.model.errors import NotPermitted, UserError
from orchestrator.model.protocol.commands import CreateToken, Invite, RunJobs, Submit, SubmittedManifest
from tests.remote.support import Head, Relay
from tests.support.manifests import job, task, text_of
from tests.support.releases import unpack_first_release
from tests.support.workspace import PATIENCE, until, wait_for_file

SAME_OUTPUT = [
    "get jobs",
    "get tasks j -o json",
    "logs j",
    "wait j ok",
    "get job missing",
]
MORE_OF_THE_SAME = [
    *(f"get {kind} -o json" for kind in ("jobs", "nodes", "pools", "templates", "files", "events", "invitations")),
    *("get tasks j", "get revisions j", "describe job j", "describe job j/t/2 -o yaml", "explain held"),
    *("logs j --stderr --tail 1", "logs -f j/t/1", "wait held --timeout 1ms", "export j", "export ok --format xml"),
    *("check ok", "rerun j --dry-run", "sync", "prune", "recover", "token list", "notify test nowhere"),
    *("plan JOBS", "validate JOBS", "cancel ok", "hold held", "node online missing"),
    *("node revoke missing", "token revoke missing", "hpc job view 1", "hpc job listtasks j", "hpc task view 1.1.1"),
    *("hpc node list", "hpc job list /all", "export --swf", "get shares --columns user", "expand JOBS/j.yaml"),
]


def fill(workspace):
    workspace.put(job("j", task(sweep="1-3", command="echo out *; echo err * >&2; test * != 2")))
    workspace.put(job("ok"), job("held", desiredState="Held"))
    workspace.reaches("Failed")
    workspace.reaches("Finished", "ok")


def outcome(where, line, jobs):
    done = where.cli(*line.replace("JOBS", str(jobs)).split(), status=None)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("lines", [SAME_OUTPUT, pytest.param(MORE_OF_THE_SAME, marks=pytest.mark.slow)], ids=len)
def test_the_output_is_the_same_as_on_the_controllers_machine(head, desk, lines):
    fill(workspace := head.workspace)
    for line in lines:
        if line.startswith("expand"):  # it renders commands as this machine would
            desk.has_posix()
        local = outcome(workspace, line, workspace.jobs)
        assert local[0] != 2, local
        assert outcome(desk, line, workspace.jobs) == local, line
    assert not desk.state.exists()


@pytest.mark.slow
def test_status_differs_only_in_giving_no_token(head, desk):
    head.has_its_node()
    assert desk.json("status") == head.workspace.json("status") | {"dashboard": f"{head.url}/"}


@pytest.mark.slow
def test_every_change_arrives(head, desk):
    workspace = head.workspace
    workspace.put(job("j", task(command=wait_for_file("go"))))
    workspace.has_running()
    (desk.path / "extra.yaml").write_text("{name: extra, command: echo more}")
    steps = {
        "modify j --priority Highest --add-tasks extra.yaml": lambda status: status["priority"] == 4000,
        "cancel j --force": lambda status: status["state"] == "Canceled",
        "requeue j": lambda status: status["state"] == "Running",
        "hold j": lambda status: [one["value"] for one in status["overrides"]].count("Held") == 1,
        "resume j": lambda status: [one["value"] for one in status["overrides"]].count("Held") == 0,
        "finish j": lambda status: status["state"] == "Finished",
        "rerun j": lambda status: status["id"] == 2,
    }
    for line, has_arrived in steps.items():
        desk.cli(*line.split())
        until(lambda has_arrived=has_arrived: has_arrived(workspace.status()), line)
    assert desk.cli("copy", "j/extra", "--name", "again").stdout == "3\n"
    workspace.reaches("Finished", "again")
    assert desk.json("report")["total"]["jobsFinished"] == workspace.json("report")["total"]["jobsFinished"] == 2
    assert desk.cli("hpc", "job", "submit", "/jobname:old", "echo", "hi").stdout == "Job has been submitted. ID: 4.\n"
    (node,) = workspace.node_reasons()
    desk.cli("node", "offline", node, "--force")
    until(lambda: workspace.json("get", "node", node)["status"]["state"] == "Offline")


def test_a_run_brings_its_sheet_and_its_base_to_another_folder(head, desk):
    (desk.jobs / "samples.csv").write_bytes("\ufeffsample\r\nliver\r\nlung é\r\n".encode())
    (desk.jobs / "base.yaml").write_text("spec: {env: {TOOL: align}}")
    work = task(sweep={"file": "samples.csv"}, command='echo "$TOOL" {{ item.sample }} | tee -a done; test * = 1')
    path = desk.put(job("j", work, extends="base.yaml"))
    (there := head.workspace.path / "there").mkdir()
    summary = desk.cli("run", path, "--folder", there, status=1).stderr
    assert sorted((there / "done").read_text().splitlines()) == ["align liver", "align lung é"]
    assert "| align lung é" in summary and f"run {path} --folder {there}" in summary
    assert head.workspace.status()["file"] == str(there / "j.yaml")


@pytest.mark.slow
def test_a_job_runs_in_the_same_path_unless_a_folder_is_named(head, desk):
    desk.put(job("deep"), path="a/b/deep.yaml")
    assert desk.json("submit", "jobs")["items"][0]["status"]["folder"] == str(desk.jobs / "a/b")
    desk.cli("wait", "deep")
    assert desk.json("submit", "jobs", "--folder", "/srv/x/")["items"][0]["status"]["folder"] == "/srv/x/a/b"


def test_the_controller_opens_no_file_that_a_request_names(head):
    (private := head.workspace.path / "private.yaml").write_text("spec: {project: secret}")
    naming = [{"extends": str(private)}, {"tasks": [task(sweep={"file": str(private)})]}]
    naming.append({"tasks": [task(sweep={"glob": "*.yaml"})]})
    server = find_state_or_server(head.link)  # an administrator's, who on the socket is trusted to have checked
    for fields in naming:
        offer = SubmittedManifest(job() | {"spec": job()["spec"] | fields}, str(head.workspace.path))
        for kind in (Submit, RunJobs):
            with pytest.raises(UserError, match="only a manifest in a file can name"):
                client.send(server, kind([offer]))
    assert head.workspace.status() == {}


def test_a_token_has_its_users_rights_and_cannot_get_another(head, desk):
    head.workspace.put(job("j", task(command="echo private")))
    head.workspace.reaches("Finished")
    server = find_state_or_server(head.link)
    assert client.controller_status(server, token_lifetime=60).dashboard is None
    for request in (CreateToken("more"), Invite("desk")):
        with pytest.raises(NotPermitted, match="a token cannot be used for this"):
            client.send(server, request)
    stranger = find_state_or_server(head.link.replace(head.token, head.token_of("stranger")))
    with pytest.raises(NotPermitted):
        client.plan(stranger, str(head.workspace.jobs))
    desk.env["ORCHESTRATOR_TOKEN"] = head.token_of("stranger")
    assert "belongs to" in desk.cli("logs", "j", status=1).stderr
    desk.env["ORCHESTRATOR_TOKEN"] = head.workspace.cli("token", "create", "viewer", "--read-only").stdout
    assert desk.cli("logs", "j").stdout == "private\n"
    assert "this token is read-only" in desk.cli("rerun", "j", status=1).stderr


@pytest.mark.slow
def test_commands_that_need_the_machine_say_so(head, desk):
    for line in ("backup b.tar.gz", "token create t", "node invite n"):
        message = desk.cli(*line.split(), status=1).stderr
        assert re.fullmatch(
            f"error: `.*` cannot go through {head.url}, so run it on the controller's machine\n", message
        )
    for line in ("serve jobs", "restore b.tar.gz", f"node join {__file__}"):
        assert "cannot go through" in desk.cli(*line.split(), "--server", head.url, status=1).stderr
    assert "has no folder /nowhere" in desk.cli("plan", "/nowhere", status=1).stderr
    assert "choose one of" in desk.cli("get", "jobs", "--server", head.url, "--state", "s", status=2).stderr
    assert "there is no state in" in desk.cli("get", "jobs", "--state", "s").stderr


@pytest.mark.slow
def test_following_outlasts_a_restart(head, desk):
    workspace = head.workspace
    workspace.put(job("j", task(command=f"echo before; {wait_for_file('go')}; echo after")))
    workspace.has_running()
    logs = desk.start("logs", "-f", "j", stdout=subprocess.PIPE, text=True)
    watch = desk.start("get", "jobs", "--watch", "--columns", "state", stdout=subprocess.PIPE, text=True)
    assert logs.stdout.readline() == "before\n"
    assert [watch.stdout.readline() for _ in range(2)] == ["STATE\n", "Running\n"]
    workspace.kill()
    (workspace.jobs / "go").touch()
    head.serve()
    assert (logs.communicate(timeout=PATIENCE)[0], logs.returncode) == ("after\n", 0)
    assert "Finished\n" in iter(watch.stdout.readline, "")
    workspace.stop()
    assert f"cannot reach the controller at {head.url}" in desk.cli("get", "jobs", status=3).stderr


@pytest.mark.slow
def test_ctrl_c_cancels_a_remote_run(head, desk):
    running = desk.start("run", desk.put(job("j", task(command="sleep 600"))))
    head.workspace.has_running()
    until(lambda: "to run" in desk.log)
    running.send_signal(signal.SIGINT)
    assert running.wait(PATIENCE) == 1
    assert "j (job 1) Canceled" in desk.log


@pytest.mark.slow
def test_a_lost_answer_makes_one_job_and_waiting_asks_only_when_the_job_changes(workspace):
    head = Head(workspace, options=())
    with closing(Relay(head.port)) as relay, closing(head.desk()) as desk:
        desk.env["ORCHESTRATOR_SERVER"] = relay.url
        relay.loses_answer_to = b'"Submit"'
        assert desk.cli("submit", "--", wait_for_file("go")).stdout == "1\n"
        assert (relay.sent.count(b'"Submit"'), workspace.status(2)) == (2, {})
        workspace.has_running(name=1)
        waiting = desk.start("wait", "1")
        until(lambda: b"&after=" in relay.sent)
        sent = relay.sent
        other = text_of(job("other", task(sweep="1-3")))
        assert workspace.cli("submit", "-", "--idempotency-key", "k", input=other).stdout == "2\n"
        workspace.reaches("Finished", 2)
        assert relay.sent == sent
        (desk.path / "go").touch()
        assert waiting.wait(PATIENCE) == 0
        again = desk.cli("submit", "-", "--idempotency-key", "k", "--folder", workspace.path, "-o", "json", input=other)
        assert json.loads(again.stdout)["items"][0]["status"]["id"] == 2


@pytest.mark.slow
def test_hpc_scripts_act_as_the_tokens_user(head, desk):
    head.workspace.cli("hpc", "job", "new", "/jobname:theirs")
    desk.cli("hpc", "install-shims", "bin", "--server", head.link)
    assert head.token not in (desk.path / "bin/job").read_text()
    del desk.env["ORCHESTRATOR_SERVER"]
    for user, expected in (("stranger", []), (getpass.getuser(), ["theirs"])):
        env = desk.env | {"ORCHESTRATOR_TOKEN": head.token_of(user)}
        listed = subprocess.run(["bin/job", "list"], cwd=desk.path, env=env, capture_output=True, text=True, check=True)
        assert re.findall("theirs", listed.stdout) == expected


@pytest.mark.slow
def test_doctor_skips_only_what_needs_the_machine(head, desk):
    def results(where):
        return {(one["check"], one["subject"]): one["result"] for one in where.json("doctor", "--nodes")["items"]}

    head.has_its_node()
    desk.has_posix()
    remote = results(desk)
    assert remote == results(head.workspace) | {("disk", None): "skipped", ("integrity", None): "skipped"}
    assert [result for (check, _), result in remote.items() if check == "task"] == ["ok"]
    head.workspace.stop()
    assert "cannot reach the controller" in desk.cli("doctor", status=1).stdout


@pytest.mark.slow
def test_waiting_polls_a_controller_of_the_first_release(workspace):
    today = workspace.env
    workspace.env = today | unpack_first_release(workspace.path / "release")
    workspace.serve()
    workspace.env = today
    workspace.put(job("j", task(command=f"echo before; {wait_for_file('go')}; echo after")))
    workspace.has_running()
    assert "Timed out" in workspace.cli("wait", "j", "--timeout", "200ms", status=1).stderr
    logs = workspace.start("logs", "-f", "j", stdout=subprocess.PIPE, text=True)
    assert logs.stdout.readline() == "before\n"
    (workspace.jobs / "go").touch()
    assert (logs.communicate(timeout=PATIENCE)[0], logs.returncode) == ("after\n", 0)
