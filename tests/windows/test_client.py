"""The package, as pip installs it on Windows: authoring, remote commands, the Python client, and HPC Pack's shims."""

import json
import re
import subprocess
import sys
from functools import partial

import pytest

from tests.support.manifests import cluster, job, task, text_of
from tests.support.workspace import PROJECT
from tests.windows.machine import PYTHON
from tests.windows.work import on_windows

SCRIPTS = r"T:\venv\Scripts"
MAKE_VENV = r"import _winapi, venv; del _winapi.CopyFile2; venv.create('T:\\venv')"  # Wine 8 lacks that function
REMOTE_COMMANDS = """
status; get jobs; get nodes; get events; get tasks remote; get invitations; get revisions remote; token list
describe job remote; describe node pc; explain star; report; logs -f remote/t/1; export remote -o xml; hpc node list
hold star; resume star; modify star --priority Lowest; cancel star; requeue star; finish star
check remote; rerun remote; wait remote; copy remote --name twin; node offline pc; node online pc; sync; prune; recover
"""
USE_CLIENT = """
import sys
from orchestrator.client import Client
with Client() as client:
    job = client.submit("remote.yaml", name="from-python", folder=sys.argv[1])
    print(job.wait().state, [one.state for one in job.tasks()], job.logs("t", 1).strip())
"""


@pytest.fixture(scope="module")
def installed(unjoined_site):
    """Installs the wheel in a virtual environment that borrows the libraries, and runs the node from there too."""
    site = unjoined_site
    offline = "--disable-pip-version-check", "--quiet", "--no-index"
    build = [sys.executable, "-m", "pip", "wheel", *offline, "--no-deps", "--no-build-isolation", "-w", site.disk]
    subprocess.run([*build, PROJECT], check=True)
    (wheel,) = site.disk.glob("*.whl")
    site.machine.run(PYTHON, "-c", MAKE_VENV)
    (site.disk / "venv/Lib/site-packages/borrowed.pth").write_text("import site; site.addsitedir('L:/')\n")
    site.machine.run(
        rf"{SCRIPTS}\python.exe", "-m", "pip", "install", *offline, "--no-compile", rf"T:\{wheel.name}[cluster]"
    )
    site.start_agent([rf"{SCRIPTS}\orchestrator.exe"])
    (site.disk / "desk").mkdir()
    return site


@pytest.fixture
def run(installed):
    return partial(installed.machine.run, cwd=installed.disk / "desk", LOCALAPPDATA=r"T:\settings", PYTHONTZPATH="")


@pytest.fixture
def cli(run):
    return partial(run, rf"{SCRIPTS}\orchestrator.exe")


@pytest.fixture
def logged_in(installed, cli):
    cli("login", installed.link)
    yield
    cli("logout")


def test_what_needs_linux_says_so_in_one_sentence(cli):
    assert "Manage the cluster" in cli("--help")
    assert cli("serve", ".", status=1) == "error: `serve` needs Linux, so run it on the controller's machine\n"
    said = cli("run", ".", status=3)
    assert said == "error: a local `run` needs Linux, so first name a server with `orchestrator login`\n"
    assert "a local controller needs Linux" in cli("doctor", "--nodes", status=1)


def test_jobs_are_written_and_checked_without_a_server(installed, cli):
    folder = installed.disk / "desk/jobs"
    cli("init", "jobs")
    (folder / "data").mkdir()
    (folder / "data/日本.txt").touch()
    (folder / ".orchestratorignore").write_text("broken.yaml\r\n")
    (folder / "broken.yaml").write_text("kind: Job\napiVersion: orchestrator/v1")
    sweep = {"name": "t", "sweep": {"glob": "data/*.txt"}}
    (folder / "files.yaml").write_text(text_of(job("files", sweep, extends="base.yaml")))
    (folder / "base.yaml").write_text(
        json.dumps({"spec": {"tasks": [task(command="wc {{ item }}", stopSignal="USR1")]}})
    )
    assert cli("validate", "--strict", "jobs") == "3 manifests valid\n"
    (item,) = json.loads(cli("expand", r"jobs\files.yaml", "-o", "json"))["items"]
    assert item["values"] == {"ORCHESTRATOR_VALUE_1": "data/日本.txt"}
    (folder / "a.xml").write_text(r'<Job><Tasks><Task CommandLine="C:\é.exe %A% *"/></Tasks></Job>')
    assert r"command: C:\é.exe %A% *" in cli("import", "--os", "windows", r"jobs\*.xml")
    (folder / "one.swf").write_text("1 0 0 60 1 -1 -1 1 60 -1 1 1 1 1 1 1 -1 -1\r\n")
    assert "1 on 1 core" in cli("simulate", "--cores", 1, r"jobs\one.swf")


def test_remote_commands_and_the_python_client(installed, run, cli, logged_in):
    folder = installed.workspace.jobs
    manifest = on_windows("remote", task(command="echo * %OS%", sweep="1-2"))
    (installed.disk / "desk/remote.yaml").write_text(text_of(manifest))
    assert "--folder" in cli("submit", "remote.yaml", status=1)
    cli("run", "remote.yaml", "--folder", folder)
    assert cli("logs", "remote/t/2") == "2 Windows_NT\n"
    assert run(rf"{SCRIPTS}\python.exe", "-c", USE_CLIENT, folder) == "Finished ['Finished', 'Finished'] 1 Windows_NT\n"
    cli("submit", "--name", "star", "--folder", folder, "--", "echo", "*", "%OS%")
    assert json.loads(cli("export", "star", "-o", "json"))["spec"]["tasks"][0]["command"] == ["echo", "*", "%OS%"]
    for command in [*re.findall(r"[^;\n]+", REMOTE_COMMANDS), f"plan {folder}"]:
        cli(*command.split())
    findings = json.loads(cli("doctor", "--nodes", "--timeout", "1m", "-o", "json", status=None))["items"]
    results = {one["check"]: one["result"] for one in findings if one["subject"] == "pc"}
    assert (results["node"], results["task"]) == ("ok", "ok")


def test_a_batch_file_uses_the_shims_and_its_jobs_run_on_windows(installed, run, cli, logged_in):
    workspace = installed.workspace
    workspace.put(cluster(hpcPackOs="Windows"))
    workspace.cli("sync")
    for _ in range(2):
        cli("hpc", "install-shims", r"T:\shims")
    script = r"""
@echo off
set PATH=T:\shims;%PATH%
job new /jobname:legacy
job add legacy /parametric:1-2 /workdir:S:\ /stdout:out\*.txt "echo * & echo %%OS%%"
job add legacy echo "two words" *
job submit /id:legacy
"""
    (installed.disk / "desk/submit.bat").write_text(script.lstrip(), newline="\r\n")
    said = run("cmd", "/c", "submit.bat")
    assert "Job has been submitted" in said
    workspace.reaches("Finished", "legacy")
    job_id = said.rpartition("ID:")[2].strip(" .\n")
    assert (workspace.jobs / "out/2.txt").read_text().split() == ["2", "Windows_NT"]
    assert '"two words" *' in run(r"T:\shims\task.exe", "view", f"{job_id}.2").partition("Output")[2]
