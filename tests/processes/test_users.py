"""A root controller, with two real unprivileged accounts."""

import json
import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.manifests import cluster, job, task, text_of
from tests.support.network import Network
from tests.support.workspace import Workspace, until, wait_for_file

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acting as other accounts needs root")

# Every Linux system has these, so the tests need not make any.
ONE, OTHER = "daemon", "nobody"
SECRET = "s3cr3t"
# Python and the checkout may lie where only root can read them, so root is taken back for the length of each import.
AS_USER = """
import importlib._bootstrap, os, pwd, sys
import orchestrator.cli.main

def import_as_root(*arguments, find_and_load=importlib._bootstrap._find_and_load):
    user = os.geteuid()
    os.seteuid(0)
    try:
        return find_and_load(*arguments)
    finally:
        os.seteuid(user)

importlib._bootstrap._find_and_load = import_as_root
if sys.argv[2] in ("submit", "plan", "hpc"):  # the schemas are files too
    import orchestrator.manifest.schema
    for kind in orchestrator.manifest.schema.kinds():
        orchestrator.manifest.schema.validator(kind)
account = pwd.getpwnam(sys.argv.pop(1))
os.setgroups([])
os.setgid(account.pw_gid)
os.setresuid(account.pw_uid, account.pw_uid, 0)
orchestrator.cli.main.main()
"""


@pytest.fixture
def workspace():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        workspace = Workspace(Path(folder))
        workspace.jobs.chmod(0o1777)
        (workspace.path / "root-only").write_text(text_of(job(SECRET, task(command=SECRET), **{SECRET: 1})))
        (workspace.path / "root-only").chmod(0o600)
        yield workspace
        workspace.close()


def cli_as(workspace, user, *arguments, status=0):
    command = [sys.executable, "-c", AS_USER, user, *map(str, arguments)]
    done = subprocess.run(command, cwd=workspace.jobs, env=workspace.env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stdout + done.stderr
    return done.stdout + done.stderr


def shell_as(workspace, user, command):
    account = pwd.getpwnam(user)
    identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    return subprocess.run(["sh", "-c", command], cwd=workspace.jobs, capture_output=True, text=True, **identity)


def put_as(workspace, user, document, name):
    (draft := workspace.jobs / ".draft").write_text(text_of(document))
    os.chown(draft, pwd.getpwnam(user).pw_uid, 0)
    draft.rename(workspace.jobs / name)


def diagnostics(workspace):
    workspace.cli("sync")
    return {
        one["path"]: [entry["code"] for entry in one["diagnostics"]] for one in workspace.json("get", "files")["items"]
    }


@pytest.mark.parametrize("where", ["here", "on another machine"])
def test_tasks_and_their_files_belong_to_the_owner_who_can_reach_nothing_of_roots(workspace, where):
    workspace.serve() if where == "here" else Network(workspace).join("a")
    (workspace.path / "private").mkdir(mode=0o700)
    root_only = str(workspace.path / "root-only")
    tasks = [
        task("who", "id -un; id -G; echo $HOME; touch made; cat $ORCHESTRATOR_HOSTFILE > /dev/null"),
        task("file", "echo mine", stdout="out/own.txt"),
        task("stdin", "cat", stdin=root_only),
        task("stdout", "echo x", stdout=root_only),
        task("folder", "ls", workDir=str(workspace.path / "private")),
        task("link", f"rm link.txt; ln -s {root_only} link.txt", stdout="link.txt"),
        task("swap", f'ln -sf {root_only} "$(readlink /proc/$$/fd/1)"'),
    ]
    put_as(workspace, ONE, job("j", *tasks), "j.yaml")
    workspace.put(job("ghost", owner="no-such-account"), job("named", task(command="id -un"), owner=OTHER))
    workspace.reaches("Failed")
    assert {one["task"]: one["reason"] for one in workspace.subtasks() if one["state"] == "Failed"} == {
        "stdin": "FileNotOpened",
        "stdout": "FileNotOpened",
        "folder": "WorkDirMissing",
    }
    account = pwd.getpwnam(ONE)
    assert cli_as(workspace, ONE, "logs", "j/who").split() == [ONE, str(account.pw_gid), account.pw_dir]
    assert {(workspace.jobs / name).owner() for name in ("made", "out", "out/own.txt")} == {ONE}
    for target in ("j/link", "j/swap"):
        assert "Permission denied" in cli_as(workspace, ONE, "logs", target, status=1)
        assert SECRET not in workspace.cli("logs", target, status=1).stdout
    workspace.reaches("Failed", "ghost")
    assert [one["reason"] for one in workspace.subtasks("ghost")] == ["AccountMissing"]
    workspace.reaches("Finished", "named")
    assert cli_as(workspace, OTHER, "logs", "named") == f"{OTHER}\n"

    kept = [path for top in (workspace.state, workspace.path / "machines") for path in top.rglob("*") if path.is_file()]
    readable = shell_as(workspace, OTHER, f"for f in {' '.join(map(str, kept))}; do test -r $f && echo $f; done").stdout
    names = {Path(path).name for path in readable.split() if f"/logs/{workspace.status('named')['id']}/" not in path}
    assert {name for name in names if not name.startswith("hosts-")} <= {".gitignore"}
    assert any(path.name == "state.db" for path in kept)


def test_one_user_cannot_change_or_read_anothers_job_or_set_policy(workspace):
    Network(workspace, env={"TOKEN": SECRET}).join("a")
    command = f"echo $KEY; {wait_for_file('go')}"
    put_as(workspace, ONE, job("j", task(command=command), env={"KEY": SECRET}), "j.yaml")
    put_as(workspace, ONE, job("broken", **{SECRET: 1}), "broken.yaml")
    workspace.has_running()
    cli_as(workspace, ONE, "modify", "j", "--message", SECRET)
    assert SECRET in cli_as(workspace, ONE, "get", "job", "j", "-o", "json")
    assert SECRET in cli_as(workspace, ONE, "get", "files")
    for refused in ("cancel j", "get job j -o json", "describe job j", "logs j", "export j", "explain j"):
        assert "only its owner or an administrator" in cli_as(workspace, OTHER, *refused.split(), status=1)
    for refused in ("node offline a", "node invite x", "node revoke a", "get invitations", "prune --confirm", "plan ."):
        assert "administrator" in cli_as(workspace, OTHER, *refused.split(), status=1)
    for allowed in ("get events", "get files", "status -o json"):
        assert SECRET not in cli_as(workspace, OTHER, *allowed.split())
    listing = cli_as(workspace, OTHER, "get", "jobs", "-o", "json")
    assert (SECRET in listing, json.loads(listing)["items"][0]["status"]["owner"]) == (False, ONE)

    put_as(workspace, OTHER, job("j", desiredState="Canceled"), "rival.yaml")
    put_as(workspace, OTHER, job("as-root", owner="root"), "as-root.yaml")
    put_as(workspace, OTHER, cluster(admins={"users": OTHER}), "admins.yaml")
    shell_as(workspace, OTHER, "ln -s ../root-only link.yaml; printf 'j.yaml\\nhidden.yaml' > .orchestratorignore")
    put_as(workspace, OTHER, job("hidden"), "hidden.yaml")
    assert diagnostics(workspace) == {
        **{name: ["not-permitted"] for name in ("rival.yaml", "as-root.yaml", "admins.yaml")},
        "link.yaml": ["untrusted"],
        "broken.yaml": ["unknown-field"],
        "cluster.yaml": [],
        "j.yaml": [],
    }
    assert workspace.status()["state"] == "Running"
    cli_as(workspace, ONE, "cancel", "j")
    job_id = cli_as(workspace, OTHER, "submit", "--", "id", "-un").strip()
    cli_as(workspace, OTHER, "wait", job_id)
    assert cli_as(workspace, OTHER, "logs", job_id) == f"{OTHER}\n"


def test_an_administrator_who_is_not_root_reads_logs_that_only_their_owner_can_open(workspace):
    workspace.put(cluster(admins={"users": OTHER}), job("j", task(command="echo hello"), owner=ONE))
    workspace.serve()
    workspace.reaches("Finished")
    assert cli_as(workspace, OTHER, "logs", "j") == "hello\n"
    assert cli_as(workspace, ONE, "logs", "j") == "hello\n"


def test_a_task_keeps_its_log_though_its_owner_cannot_pass_through_to_the_state(workspace):
    (workspace.path / "home").mkdir(mode=0o700)
    workspace.use_state(workspace.path / "home/state")
    workspace.serve()
    put_as(workspace, ONE, job("j", task(command="id -un")), "j.yaml")
    until(lambda: workspace.status().get("state") == "Finished", "the job")
    assert workspace.cli("logs", "j").stdout == f"{ONE}\n"


def test_nothing_that_one_user_does_to_their_own_things_holds_up_another(workspace):
    workspace.serve()
    slow = f"echo '{'*a' * 12}*b' > .orchestratorignore; touch {'a' * 80}.yaml"
    shell_as(workspace, OTHER, f"mkfifo .git; {slow}")
    spoil = "echo $PPID > slot.pid; chmod 0 $ORCHESTRATOR_STATE/logs/$ORCHESTRATOR_JOB_ID/0"
    put_as(workspace, OTHER, job("j", task(command=spoil), task("next", dependsOn="t")), "j.yaml")
    assert workspace.reaches("Failed")["counts"]["finished"] == 1
    shell_as(workspace, OTHER, "kill -STOP $(cat slot.pid)")
    put_as(workspace, OTHER, job("large", env={f"V{number}": "x" * 60_000 for number in range(8)}), "large.yaml")
    put_as(workspace, ONE, job("other"), "other.yaml")
    workspace.reaches("Finished", "other")
    workspace.reaches("Finished", "large")


def test_the_job_command_has_the_same_owners(workspace):
    workspace.serve()
    assert cli_as(workspace, ONE, "hpc", "job", "new", "/user:root", f"/jobenv:A={SECRET}") == "Created job, ID: 1\n"
    for words in (["add", 1, "id"], ["submit", "/id:1"], ["modify", 1, "/priority:0"], ["cancel", 1], ["clone", 1]):
        assert f"belongs to {ONE}" in cli_as(workspace, OTHER, "hpc", "job", *words, status=1)
    seen = cli_as(workspace, OTHER, "hpc", "job", "view", 1, "/detailed")
    assert ("Configuring" in seen, SECRET in seen) == (True, False)
    assert cli_as(workspace, ONE, "hpc", "job", "add", "!!", "/stdout:who", "whoami") == "Task 1.1 added.\n"
    cli_as(workspace, ONE, "hpc", "job", "submit", "/id:1", "/projectname:p")
    assert (workspace.reaches("Finished", 1)["project"], workspace.lines("who")) == ("p", [ONE])


def test_a_sheet_is_read_with_its_jobs_owners_rights(workspace):
    def over(name, sheet, **spec):
        return job(name, task(command="echo {{ item }}", sweep={"file": sheet}), **spec)

    (workspace.jobs / "open.txt").write_text("a\n")
    (workspace.jobs / "link.txt").symlink_to(workspace.path / "root-only")
    os.mkfifo(workspace.jobs / "pipe.txt")
    for name, sheet in {"fine": "open.txt", "direct": "../root-only", "linked": "link.txt", "pipe": "pipe.txt"}.items():
        put_as(workspace, ONE, over(name, sheet), f"{name}.yaml")
    put_as(workspace, ONE, over("claimed", "link.txt", owner="root"), "claimed.yaml")
    workspace.put(over("pulled", "link.txt", owner=ONE))
    workspace.serve()
    refused = {f"{name}.yaml": ["unreadable"] for name in ("direct", "linked", "pipe", "claimed", "pulled")}
    assert diagnostics(workspace) == {"fine.yaml": [], **refused}
    assert workspace.reaches("Finished", "fine")["owner"] == ONE


@pytest.mark.parametrize("where", ["here", "on another machine", "with a private state folder"])
def test_a_task_writes_a_sheet_and_reads_a_list_file_with_its_owners_rights(workspace, where):
    if where == "with a private state folder":
        (private := workspace.path / "private").mkdir(mode=0o700)
        workspace.use_state(private / "state")
    Network(workspace).join("a") if where == "on another machine" else workspace.serve()
    tasks = [
        task("split", "printf 'a\\nb c\\n' > list.txt"),
        task("work", sweep={"file": "list.txt", "from": "split"}),
        task("merge", "f={{ tasks.work.items | listfile }}; cat $f > got; echo $f > path", dependsOn=["work"]),
        task("link", f"ln -s {workspace.path / 'root-only'} stolen.txt"),
        task("thief", sweep={"file": "stolen.txt", "from": "link"}),
    ]
    put_as(workspace, ONE, job("j", *tasks), "j.yaml")
    assert workspace.reaches("Failed")["counts"]["finished"] == 4
    assert workspace.lines("got") == ["a", "b c"]
    assert not Path(workspace.lines("path")[0]).exists()
    (failed,) = [one for one in workspace.subtasks() if one["state"] == "Failed"]
    assert failed["message"] == "wrote the sheet stolen.txt, which cannot be read: Permission denied"


@pytest.mark.slow
def test_a_node_is_believed_only_of_the_users_whose_jobs_it_holds(workspace):
    Network(workspace).join("a", cores=2)
    on_node = ("--state", next((workspace.path / "machines/nodes").iterdir()))
    put_as(workspace, ONE, job("j", task(command=wait_for_file("go")), env={"KEY": SECRET}), "j.yaml")
    workspace.has_running()
    cli_as(workspace, ONE, "modify", "j", "--progress", 10, *on_node)
    assert "holds no job of root" in workspace.cli("cancel", "j", *on_node, status=1).stderr

    workspace.put(job("roots", task(command=wait_for_file("go"))))
    workspace.has_running(name="roots")
    (workspace.path / "other.yaml").write_text(text_of(job("other", owner=OTHER)))
    for refused, said in [
        ("cancel j", f"j belongs to {ONE}"),
        ("logs j", "only its owner"),
        ("submit other.yaml", "cannot run a job as another user"),
    ]:
        assert said in workspace.cli(*refused.split(), *on_node, status=1).stderr
    assert SECRET not in workspace.cli("get", "jobs", "-o", "json", *on_node).stdout
    assert "administrator" in cli_as(workspace, ONE, "node", "offline", "a", *on_node, status=1)
    workspace.cli("node", "offline", "a", *on_node)


def test_a_user_sees_what_their_own_job_ran_and_no_other_user_does(workspace):
    def git(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
        return subprocess.check_output(command, cwd=workspace.jobs, text=True).strip()

    git("init", "--shared=0644")
    git("commit", "--allow-empty", "--message", "first")
    head = git("rev-parse", "HEAD")
    workspace.serve()
    cli_as(workspace, ONE, "submit", "--name", "j", "--", f"echo {SECRET}")
    workspace.reaches("Finished")
    (attempt,) = json.loads(cli_as(workspace, ONE, "describe", "job", "j/main", "-o", "json"))["attempts"]
    assert (attempt["command"], attempt["commit"], attempt["revision"]) == (f"echo {SECRET}", head, 1)
    assert SECRET in cli_as(workspace, ONE, "export", "j", "--revision", 1)
    assert "belongs to daemon" in cli_as(workspace, OTHER, "get", "revisions", "j", status=1)
    assert head not in cli_as(workspace, OTHER, "get", "jobs", "-o", "json")


def test_files_are_made_and_checked_with_their_owners_rights(workspace):
    shell_as(workspace, ONE, "mkdir -m 700 mine; echo x > mine/in")
    workspace.serve()
    put_as(
        workspace, ONE, job("j", task(command="cp in a/out", workDir="mine", inputs="in", outputs="a/out")), "j.yaml"
    )
    workspace.reaches("Finished")
    assert (workspace.jobs / "mine/a").owner() == ONE
    assert "belongs to daemon" in cli_as(workspace, OTHER, "check", "j", status=1)
    shell_as(workspace, ONE, "echo y > mine/in; chmod 0 mine/in")
    assert "in cannot be read: Permission denied" in cli_as(workspace, ONE, "check", "j", status=1)
    assert workspace.status()["conditions"] == []
    shell_as(workspace, ONE, "chmod 600 mine/in")
    assert "InputChanged" in cli_as(workspace, ONE, "rerun", "j", "--outdated", "--dry-run")
    cli_as(workspace, ONE, "check", "j", status=1)
    assert "its input in has changed" in cli_as(workspace, ONE, "get", "tasks", "j", "--outdated")


@pytest.mark.slow
def test_a_user_sees_what_each_item_asked_for(workspace):
    workspace.serve()
    work = task(command="id -un", sweep={"values": [5, 2**30]}, memory="{{ item }}Mi", workDir="/")
    put_as(workspace, ONE, job("j", work), "j.yaml")
    workspace.reaches("Failed")
    assert cli_as(workspace, ONE, "logs", "j/t/1") == f"{ONE}\n"
    assert "Request:  1 core, 5Mi of memory" in cli_as(workspace, ONE, "describe", "job", "j/t/1")
    assert "needs 1 core, 1024Ti of memory" in cli_as(workspace, ONE, "describe", "job", "j")


def test_a_user_manages_their_own_tokens_but_makes_no_backup(workspace):
    workspace.serve()
    workspace.cli("token", "create", "roots")
    workspace.cli("backup", "private.tar.gz")
    cli_as(workspace, ONE, "token", "create", "mine", "--read-only")
    listed = json.loads(cli_as(workspace, ONE, "token", "list", "-o", "json"))["items"]
    assert [(item["name"], item["user"]) for item in listed] == [("mine", ONE)]
    assert "not an administrator" in cli_as(workspace, ONE, "token", "create", "x", "--user", "root", status=1)
    assert "no token" in cli_as(workspace, OTHER, "token", "revoke", "mine", status=1)
    cli_as(workspace, ONE, "token", "revoke", "mine")
    assert "belongs to another user" in cli_as(workspace, ONE, "backup", "stolen.tar.gz", status=1)
    shown = cli_as(workspace, ONE, "status")
    assert ("Backup:" in shown, "private.tar.gz" in shown) == (True, False)
