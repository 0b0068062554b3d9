"""The manual's profile for Snakemake, with the real Snakemake and a server."""

import signal
import subprocess
import sys

import pytest

from tests.support.workspace import PATIENCE, PROJECT, until
from tests.test_manual import blocks

pytestmark = pytest.mark.slow

ONE_RULE = """
rule only:
    output: "made"
    shell: "{}"
"""


@pytest.fixture
def snakemake(desk):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    desk.has_posix()
    for _, name, text in blocks(PROJECT / "docs/guides/snakemake.md"):
        if name:
            (path := desk.path / name).parent.mkdir(exist_ok=True)
            path.write_text(text)
            path.chmod(0o755)

    def start(seconds_between_checks=1):
        command = [sys.executable, "-m", "snakemake", "--profile", "cluster"]
        command += ["--seconds-between-status-checks", str(seconds_between_checks)]
        env = desk.env | {"XDG_CACHE_HOME": str(desk.path / "cache")}
        command = ["env", "--default-signal=INT", *command]  # a shell ignores it in what it runs in the background
        desk.started.append(subprocess.Popen(command, cwd=desk.path, env=env, stderr=subprocess.PIPE, text=True))
        return desk.started[-1]

    return start


def test_the_workflow_runs_with_its_resources(head, desk, snakemake):
    process = snakemake()
    _, messages = process.communicate(timeout=2 * PATIENCE)
    assert process.returncode == 0, messages
    assert (desk.path / "out/total.txt").read_text() == "1\n4\n"
    tasks = [job["spec"]["tasks"][0] for job in head.workspace.json("get", "jobs")["items"]]
    assert [(task["cores"], task["memory"]) for task in tasks] == [(2, "700MB"), (2, "700MB"), (1, "500MB")]


def test_a_failure_is_reported_and_an_absent_controller_is_none(head, desk, snakemake):
    (desk.path / "Snakefile").write_text(ONE_RULE.format("exit 7"))
    process = snakemake()
    _, messages = process.communicate(timeout=2 * PATIENCE)
    assert (process.returncode, "Error in rule only" in messages) == (1, True)
    assert head.workspace.status("job-1")["state"] == "Failed"
    head.workspace.stop()
    asked = subprocess.run(["cluster/status", "1"], cwd=desk.path, env=desk.env, capture_output=True, text=True)
    assert asked.stdout == "running\n"


def test_ctrl_c_cancels_what_runs(head, desk, snakemake):
    (desk.path / "Snakefile").write_text(ONE_RULE.format("touch began; sleep 600"))
    # Snakemake cancels nothing while it is asking for its jobs' states, so it must not ask.
    process = snakemake(seconds_between_checks=600)
    until((desk.path / "began").exists)
    process.send_signal(signal.SIGINT)
    head.workspace.reaches("Canceled", "job-1")
    process.kill()  # it would exit only at its next check
    process.wait()
