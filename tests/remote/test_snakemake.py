"""The manual's profile for Snakemake, with the real Snakemake and a server."""

import signal
import subprocess
import sys

import pytest

from tests.support.workspace import PATIENCE, PROJECT
from tests.test_manual import blocks

pytestmark = pytest.mark.slow

TROUBLE = """
rule all:
    input: "bad", "slow"
rule bad:
    output: "bad"
    shell: "exit 7"
rule slow:
    output: "slow"
    shell: "sleep 600"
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

    def start():
        command = [sys.executable, "-m", "snakemake", "--profile", "cluster", "--seconds-between-status-checks", "1"]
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


def test_a_failure_is_reported_and_ctrl_c_cancels_the_rest(head, desk, snakemake):
    (desk.path / "Snakefile").write_text(TROUBLE)
    process = snakemake()
    assert any("Error in rule bad" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=PATIENCE)
    with head.client() as client:
        assert sorted(job.wait(PATIENCE).state for job in client.jobs()) == ["Canceled", "Failed"]
    head.workspace.stop()
    asked = subprocess.run(["cluster/status", "1"], cwd=desk.path, env=desk.env, capture_output=True, text=True)
    assert asked.stdout == "running\n"
