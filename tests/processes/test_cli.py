"""The commands' output, JSON and exit statuses."""

import json
import math
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

from orchestrator.cli import wait
from orchestrator.cli.main import orchestrator
from orchestrator.cli.output import coloured
from orchestrator.host.locks import try_lock
from orchestrator.model.errors import NoController
from orchestrator.model.layout import CONTROLLER_LOCK
from tests.support.manifests import job, job_text, task, text_of
from tests.support.workspace import Workspace, until, wait_for_file


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Three jobs that have run, and no controller."""
    workspace = Workspace(tmp_path_factory.mktemp("history"))
    frames = task("frames", "seq *; [ * != 30 ]", sweep="10-60:10")
    workspace.run(
        job("render", frames, task("encode", dependsOn="frames"), priority="Highest", labels={"team": "film"}),
        job("note", task("t", "echo only >&2"), labels={"team": "\x1b[31m[red]"}),
        job("later", desiredState="Held", priority=1),
        status=1,
    )
    yield workspace
    workspace.close()


def table(workspace, *arguments):
    return [line.split() for line in workspace.cli(*arguments).stdout.splitlines()]


def test_the_public_json(history):
    render = history.json("get", "job", "render")
    assert (render["kind"], render["spec"]["tasks"][0]["sweep"]) == ("Job", "10-60:10")
    expected = {
        "id": 1,
        "state": "Failed",
        "reason": "TaskFailed",
        "message": "2 of 7 sub-tasks failed",
        "priority": 4000,
        "progress": 100,
        "progressMessage": "",
        "excludedNodes": [],
        "conditions": [],
        "counts": {"queued": 0, "running": 0, "finished": 5, "failed": 2, "canceled": 0},
    }
    assert expected.items() <= render["status"].items()
    assert (
        history.json("get", "jobs")["items"][0]
        == render
        == yaml.safe_load(history.cli("get", "job", 1, "-o", "yaml").stdout)
    )
    (node,) = history.json("get", "nodes")["items"]
    assert {"state": "Offline", "reason": "NoController", "cores": 2, "freeCores": 2}.items() <= node["status"].items()
    failed = {"task": "frames", "index": 30, "state": "Failed", "reason": "ExitCode", "exitCode": 1, "attempts": 1}
    assert (failed | {"node": node["metadata"]["name"]}).items() <= history.subtasks("render")[2].items()
    assert "2 free of 2" in history.cli("describe", "node", node["metadata"]["name"].upper()).stdout


def test_sweeps_print_as_ranges(history):
    assert table(history, "get", "tasks", "render")[1:] == [
        ["frames", "10-20:10,40-60:10", "5", "Finished", "Succeeded"],
        ["frames", "30", "1", "Failed", "ExitCode"],
        ["encode", "-", "1", "Failed", "DependencyFailed"],
    ]
    failed = table(history, "get", "tasks", "render/frames", "--state-is", "failed", "--columns", "index,exitcode")
    assert failed == [["INDEX", "EXITCODE"], ["30", "1"]]


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--state-is", "finished,QUEUED"], ["note", "later"]),
        (["-l", "team=film"], ["render"]),
        (["-l", "team"], ["render", "note"]),
        (["--owner", "someone-else"], []),
        (["--sort", "name"], ["later", "note", "render"]),
        (["--sort", "-priority", "--limit", "2"], ["render", "note"]),
    ],
)
def test_get_filters_and_sorts(history, flags, names):
    assert [row[0] for row in table(history, "get", "jobs", "--columns", "name", *flags)[1:]] == names


def test_text_from_manifests_cannot_drive_the_terminal(history):
    assert "team=\\x1b[31m[red]" in history.cli("describe", "job", "note").stdout


def test_logs(history):
    assert history.cli("logs", "render/frames/30", "--tail", 2).stdout == "29\n30\n"
    whole = history.cli("logs", "render", "--tail", 1)
    assert (whole.stdout.split(), whole.stderr.count("==> frames/")) == (["10", "20", "30", "40", "50", "60"], 6)
    assert "add --stderr" in history.cli("logs", "note").stderr
    assert "has not run" in history.cli("logs", "later").stderr


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("wait note", 0, "Finished"),
        ("wait note render", 1, "Failed"),
        ("wait later", 3, "no controller"),
        ("cancel later", 3, "orchestrator serve"),
        ("status", 3, ""),
        ("get job rendr", 1, 'did you mean "render"?'),
        ("get job " + "9" * 30, 1, "there is no job"),
        ("logs render/frames/35", 1, "no index 35"),
        ("logs note --attempt 2", 1, "no attempt 2"),
        ("logs render/frames/x", 2, "JOB/TASK/INDEX"),
        ("get jobs --sort prioity", 2, 'did you mean "priority"?'),
        ("get jobs --state failed", 2, "write --state-is failed"),
        ("hpc job list --state elsewhere", 3, "there is no state"),
        ("get tasks", 2, "name the job"),
        ("wait note --timeout 5", 2, "write 5s"),
        ("modify note --priority 5000", 2, "out of range"),
        ("cancel note --force --graceful", 2, "choose one"),
        ("serve nowhere", 2, "does not exist"),
        ("run nowhere.yaml", 1, "No such file"),
    ],
)
def test_exit_statuses(history, command, status, said):
    assert said in history.cli(*command.split(), status=status).stderr


@pytest.mark.parametrize("group", [[], ["node"], ["token"], ["notify"], ["hpc"]], ids=" ".join)
def test_help_lists_each_command_with_a_whole_sentence(group):
    lines = CliRunner().invoke(orchestrator, [*group, "--help"], terminal_width=78).output.splitlines()
    assert len(lines) > 5
    assert [line for line in lines if line.endswith("...") and not line.startswith("Usage:")] == []


def test_job_names_complete_in_the_shell(history):
    env = history.env | {
        "_ORCHESTRATOR_COMPLETE": "bash_complete",
        "COMP_WORDS": "orchestrator logs re",
        "COMP_CWORD": "2",
    }
    assert subprocess.run(["orchestrator"], env=env, capture_output=True, text=True).stdout == "plain,render\n"


def test_commands_that_only_read_load_no_heavy_library():
    code = "import sys, orchestrator.cli.main as cli; cli.orchestrator.get_command(None, '?'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "orchestrator.cli.get" in loaded
    assert not {"aiohttp", "jsonschema", "jinja2", "rich", "watchdog", "yaml", "psutil"} & set(loaded)


def test_validate_shows_the_place_the_line_and_the_remedy(workspace):
    workspace.put(job_text("tasks:\n  - comand: ./render frame-***.exr\n    name: t"), path="render.yaml")
    assert workspace.cli("validate", "jobs", status=1).stdout == (
        'jobs/render.yaml:6:7: error: unknown field "comand" in spec.tasks[0] [unknown-field]\n'
        "  6 |     - comand: ./render frame-***.exr\n"
        "    |       ^^^^^^\n"
        '  help: did you mean "command"?\n'
    )
    (found,) = json.loads(workspace.cli("validate", "jobs", "--format", "json", status=1).stdout)["diagnostics"]
    expected = {"file": "jobs/render.yaml", "line": 6, "column": 7, "severity": "error", "code": "unknown-field"}
    assert expected.items() <= found.items()
    assert not workspace.state.exists()


def test_validate_fails_on_warnings_only_when_strict_and_on_finding_nothing(workspace):
    warned = text_of(job("j", task("t", "echo $*", sweep="1-2")))
    assert "warning" in workspace.cli("validate", "-", input=warned).stdout
    workspace.cli("validate", "-", "--strict", input=warned, status=1)
    assert "no manifest" in workspace.cli("validate", "jobs", status=1).stdout


def test_init_writes_a_job_that_runs_and_overwrites_nothing(workspace):
    workspace.cli("init", "new")
    starter = workspace.path / "new/hello.yaml"
    assert (starter.parent / starter.read_text().splitlines()[0].partition("$schema=")[2]).is_file()
    workspace.cli("validate", "new", "--strict")
    workspace.cli("run", "new")
    starter.write_text("mine")
    workspace.cli("init", "new")
    assert starter.read_text() == "mine"


def test_expand_shows_the_indexes_that_items_have_in_the_state(workspace):
    def version(*values):
        return job("j", task("t", "echo {{ item }} **", sweep={"values": list(values)}))

    workspace.run(version("a", "c"))
    path = workspace.put(version("a", "b c", "c"))
    items = workspace.json("expand", path)["items"]
    assert [(item["job"], item["task"], item["index"], item["command"], item["values"]) for item in items] == [
        ("j", "t", 1, "echo a 01", {}),
        ("j", "t", 2, "echo c 02", {}),
        ("j", "t", 3, 'echo "${ORCHESTRATOR_VALUE_1}" 03', {"ORCHESTRATOR_VALUE_1": "b c"}),
    ]
    huge = workspace.put(job("huge", task("t", "echo *", sweep="1-10000000")))
    assert workspace.cli("expand", huge, "--limit", 2).stdout == "huge/t/1  echo 1\nhuge/t/2  echo 2\n"


def test_state_is_found_above_ignores_itself_and_may_have_a_long_path(workspace):
    (deep := workspace.path / ("long" * 30) / ("path" * 30)).mkdir(parents=True)
    workspace.use_state(deep.parent / ".orchestrator")
    workspace.run(job())
    del workspace.env["ORCHESTRATOR_STATE"]
    assert workspace.json("get", "job", "j", cwd=deep)["status"]["state"] == "Finished"
    assert len(workspace.json("get", "jobs", "--state", workspace.state)["items"]) == 1
    assert workspace.json("get", "jobs") == {"items": []}
    assert ((workspace.state / ".gitignore").read_text(), workspace.state.stat().st_mode & 0o777) == (
        "*\n",
        0o700 if os.geteuid() else 0o711,
    )


def test_plan_says_what_a_pass_would_do_and_does_nothing(workspace):
    def actions():
        return [(item["action"], item["kind"], item["name"]) for item in workspace.json("plan", "jobs")["items"]]

    gone = workspace.put(job("gone", desiredState="Held"))
    workspace.put(job("edited"), job("fresh"), path="two.yaml")
    assert [action for action, _, _ in actions()] == ["submit"] * 3
    assert not workspace.state.exists()
    workspace.serve()
    workspace.cli("wait", "edited", "fresh")
    workspace.cli("modify", "gone", "--priority", "7")
    assert actions() == []
    assert "priority is overridden to 7" in workspace.cli("plan", "jobs").stdout
    assert "priority is overridden to 7" in workspace.cli("describe", "job", "gone").stdout
    workspace.stop()
    gone.unlink()
    workspace.put(job("edited", task("t", "other")), job("fresh", run=2), path="two.yaml")
    assert actions() == actions() == [("update", "Job", "edited"), ("rerun", "Job", "fresh"), ("cancel", "Job", "gone")]
    assert "rerun edited --outdated" in workspace.cli("plan", "jobs").stdout
    assert "orchestrator run jobs --outdated" in workspace.cli("run", "jobs").stderr


def test_operating_a_job_from_the_command_line(workspace):
    workspace.put(job("j", task("t", f"echo * >> ran; {wait_for_file('go')}", sweep="1-3", maxParallel=1)))
    workspace.serve()
    workspace.has_running()
    assert "Timed out" in workspace.cli("wait", "j", "--timeout", "100ms", status=1).stderr
    workspace.cli("hold", "j", "--until", "2999-01-01 00:00")
    workspace.cli("cancel", "j/t/1", "--message", "stuck")
    assert workspace.reaches("Queued")["reason"] == "Held"
    workspace.cli("finish", "j/t/2")
    (workspace.jobs / "go").touch()
    workspace.cli("resume", "j")
    workspace.cli("wait", "j", status=1)
    workspace.cli("requeue", "j")
    workspace.cli("wait", "j")
    workspace.cli("rerun", "j/t/3")
    extra = "- name: extra\n  dependsOn: t\n  command: echo extra >> ran"
    workspace.cli("modify", "j", "--run-time", "1h", "--add-tasks", "-", input=extra)
    workspace.cli("wait", "j")
    assert workspace.lines("ran") == ["1", "3", "1", "3", "extra"]
    assert (
        "did you mean"
        in workspace.cli("modify", "j", "--add-tasks", "-", input="{name: x, comand: y}", status=1).stderr
    )
    causes = {event["reason"]: event["cause"] for event in workspace.json("get", "events")["items"]}
    assert (causes["Submitted"], causes["Cancel"]) == ("file j.yaml", f"user {workspace.status()['owner']}")


def test_submit_copy_and_export(workspace):
    workspace.serve()
    assert workspace.cli("submit", "--sweep", "1-2", "--", "echo", "a  b; *").stdout == "1\n"
    assert (
        workspace.cli("submit", "--name", "piped", "--cores", 2, "--", "echo $ORCHESTRATOR_CORES | cat").stdout == "2\n"
    )
    tasks = task("a", "echo {{ vars.word }}\n"), task("b", "echo b*", sweep="1-1", dependsOn="a")
    (workspace.path / "job.yaml").write_text(text_of(job("j", *tasks, vars={"word": "007"})))
    workspace.cli("submit", "job.yaml")
    workspace.cli("copy", "j", "--name", "k", "--set", "vars.word=no", "--set", "tasks.b.sweep=5-6")
    workspace.cli("copy", "j/b", "--name", "l", "--set", "sweep={values: [x]}", "--set", "command=echo {{ item }}")
    names = ["job-1", "piped", "j", "k", "l"]
    workspace.cli("wait", *names)
    logs = [workspace.cli("logs", name).stdout for name in names]
    assert logs == ["a  b; 1\na  b; 2\n", "2\n", "007\nb1\n", "no\nb5\nb6\n", "x\n"]
    assert yaml.safe_load(workspace.cli("export", "j").stdout) == job("j", *tasks, vars={"word": "007"})
    workspace.cli("validate", "-", "--strict", input=workspace.cli("export", "j/b").stdout)
    for setting, meant in ("priorty=1", "priority"), ("vars.wrod=1", "word"):
        assert f'did you mean "{meant}"' in workspace.cli("copy", "j", "--name", "m", "--set", setting, status=1).stderr


def test_following_logs_and_watching_jobs(workspace):
    workspace.put(job("j", task("t", f"echo early-*; {wait_for_file('go')}; echo late-*", sweep="1-2")))
    workspace.serve()
    workspace.has_running(2)
    with open(workspace.jobs / "followed", "w") as followed, open(workspace.jobs / "watched", "w") as watched:
        follower = workspace.start("logs", "j", "-f", stdout=followed)
        workspace.start("get", "jobs", "--watch", "--columns", "state", stdout=watched)
    until(lambda: workspace.lines("followed") == ["early-1"] and "Running" in workspace.lines("watched"))
    (workspace.jobs / "go").touch()
    assert (follower.wait(60), workspace.lines("followed")) == (0, ["early-1", "late-1", "early-2", "late-2"])
    until(lambda: "Finished" in workspace.lines("watched"))


@pytest.mark.parametrize(("setting", "is_coloured"), [("", True), ("1", False)])
def test_no_color_turns_colour_off(monkeypatch, setting, is_coloured):
    monkeypatch.setenv("NO_COLOR", setting)
    assert (coloured("Failed") != "Failed") is is_coloured


def test_waiting_for_an_unknown_job_says_when_no_controller_could_have_found_it(workspace):
    workspace.put(job())
    assert 'there is no job "j", and no controller' in workspace.cli("wait", "j", "--timeout", "1ms", status=3).stderr


def test_waiting_outlasts_a_controller_that_is_slow_to_start(tmp_path, monkeypatch):
    patience = wait.ControllerProbe(tmp_path)
    monkeypatch.setattr(wait, "time", SimpleNamespace(monotonic=lambda: math.inf))
    lock = try_lock(tmp_path / CONTROLLER_LOCK, "a controller")
    assert patience.check() is False
    os.close(lock)
    with pytest.raises(NoController):
        patience.check()


def test_run_leaves_no_runner_and_no_state_when_its_manifests_are_refused(workspace):
    workspace.cli("run", workspace.put(job("j", task(sweep="nonsense"))), status=1)
    assert (workspace.processes(), workspace.state.exists()) == ([], False)


def test_a_long_manifest_is_read_to_its_end(workspace):
    (workspace.jobs / "j.yaml").write_text("# padding\n" * 10_000 + json.dumps(job("j", task("t", "echo last"))))
    assert "echo last" in workspace.cli("expand", "jobs").stdout
