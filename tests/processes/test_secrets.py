"""Secrets, with real processes: tasks get them, and nothing else does."""

import hashlib
import json

import pytest

from tests.support.manifests import cluster, job, task
from tests.support.network import Network
from tests.support.workspace import until, wait_for_file

VALUE = "Zq7x-unguessable-Kw3v"
ENV = {"TOKEN": {"fromFile": "../token"}}
# Writes the secret in two halves, and the second only when the slot has read the first.
IN_HALVES = 'printf "first ${TOKEN:0:9}"; ' + wait_for_file("go") + '; echo "${TOKEN:9} last"'


@pytest.fixture(autouse=True)
def token(workspace):
    (path := workspace.path / "token").write_text(f"{VALUE}\n")
    return path


def places_with_a_part(folder):
    """Returns the files that hold the start or the end of the secret."""
    parts = (VALUE[:6].encode(), VALUE[-6:].encode())
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)) for path in files if any(part in path.read_bytes() for part in parts)}


@pytest.mark.slow
@pytest.mark.parametrize("where", ["here", "on another machine"])
def test_the_value_is_in_no_byte_that_is_kept_or_sent(workspace, where):
    (program := workspace.jobs / "record").write_text(f'#!/bin/sh\ncat "$@" >> {workspace.jobs}/recorded\n')
    program.chmod(0o755)
    settings = {
        "submissionFilter": {"command": "record", "format": "Xml"},
        "activationFilter": {"command": "../jobs/record-first"},
        "channels": {"log": {"command": ["./record"]}},
    }
    (first := workspace.jobs / "record-first").write_text(f'#!/bin/sh\nexec {program} "$1"\n')
    first.chmod(0o755)
    if where == "here":
        workspace.put(cluster(**settings))
        workspace.serve()
    else:
        Network(workspace, **settings).join("a", cores=2)
    tasks = [
        task("halves", IN_HALVES),
        task("short", "echo $TOKEN; echo $TOKEN >&2", sweep="1-30"),
        task("digest", 'printf %s "$TOKEN" | sha256sum'),
        task("fails", 'echo "bad token $TOKEN" >&2; exit 1'),
    ]
    rules = [{"when": ["Failed"], "channel": "log"}]
    workspace.put(job("j", *tasks, env=ENV, notify=rules))
    workspace.put(job("data", task(command="echo $TOKEN; exit 1", stdout="data"), env=ENV, notify=rules))
    until(lambda: workspace.status().get("counts", {}).get("failed"), "the other tasks")
    until(lambda: workspace.cli("logs", "j/halves").stdout == "first ", "the first half")
    (workspace.jobs / "go").touch()
    workspace.reaches("Failed")
    until(lambda: "".join(workspace.lines("recorded")).count('"event"') == 2, "both notifications")

    assert workspace.cli("logs", "j/halves").stdout == "first *** last\n"
    assert workspace.cli("logs", "j/digest").stdout.split()[0] == hashlib.sha256(VALUE.encode()).hexdigest()
    described = workspace.json("describe", "job", "j")
    assert (described["failures"][0]["secrets"], described["failures"][0]["env"]) == ({"TOKEN": "../token"}, {})
    answers = [json.dumps(described), workspace.cli("export", "j", "-o", "xml").stdout]
    answers += [
        workspace.cli(*words).stdout for words in (["export", "j"], ["get", "events"], ["expand", "jobs/j.yaml"])
    ]
    (workspace.path / "answers").write_text("".join(answers))
    recorded = "\n".join(workspace.lines("recorded"))
    assert [text for text in ("bad token ***", "fromFile", "<Job") if text not in recorded] == []
    assert places_with_a_part(workspace.path) == {"token", "jobs/data"}


def test_no_cut_of_a_capped_log_shows_a_part(workspace):
    command = "head -c * /dev/zero; for n in {1..500}; do printf %s $TOKEN; done; head -c $((* - 256)) /dev/zero"
    workspace.run(cluster(maxLogSize="1Ki"), job("j", task("t", command, sweep="497-512x3"), env=ENV))
    assert workspace.cli("logs", "j").stdout.count("bytes were left out here") == 6
    assert places_with_a_part(workspace.path) == {"token"}


def test_a_file_for_errors_is_masked_and_a_file_for_data_is_not(workspace):
    both = "echo out $TOKEN; printf 'err %s Z' $TOKEN >&2"
    coloured = r"printf '%0190d \033[1m%s\033[0m%s\n' 0 ${TOKEN:0:9} ${TOKEN:9} >> own; exit 1"
    tasks = [
        task("apart", both, stdout="data", stderr="errors"),
        task("together", both, stdout="all", stderr="all"),
        task("dropped", both, stderr="/dev/null"),
        task("direct", coloured, stderr="own"),
    ]
    workspace.run(job("j", *tasks, env=ENV), status=1)
    assert (workspace.lines("data"), workspace.lines("errors")) == ([f"out {VALUE}"], ["err *** Z"])
    assert workspace.cli("logs", "j/together").stdout == "out ***\nerr *** Z"
    assert workspace.status()["counts"]["failed"] == 1
    assert places_with_a_part(workspace.state) == set()
    assert ("0" * 190 + " ***").encode() in b"".join(path.read_bytes() for path in workspace.state.glob("state.db*"))


def test_a_log_is_masked_by_any_path_and_the_summary_quotes_no_file_for_data(workspace):
    (workspace.jobs / "link").symlink_to("all")
    (workspace.jobs / "to-device").symlink_to("/dev/stderr")
    command = "echo $TOKEN; exit 1"
    tasks = [
        task("data", command, stdout="data"),
        task("linked", command, stdout="link", stderr="all"),
        task("device", command, stdout="/dev/stderr"),
        task("linked-device", command, stdout="to-device"),
    ]
    done = workspace.run(job("j", *tasks, env=ENV), status=1)
    assert "j/data exited with code 1" in done.stderr
    assert VALUE not in done.stdout + done.stderr
    assert workspace.lines("all") == ["***"]
    assert places_with_a_part(workspace.path) == {"token", "jobs/data"}


def test_each_attempt_reads_the_file_afresh_and_a_change_outdates_nothing(workspace, token):
    rotate = task("t", "echo $TOKEN >> seen; echo second > ../token; [ $TOKEN = second ]", retries=1, env=ENV)
    plain = task("plain", 'echo "${TOKEN-unset} second"', dependsOn="t")
    workspace.run(manifest := job("j", rotate, plain, onChange="Rerun"), cores=1)
    token.write_text("third")
    workspace.run(manifest)
    assert (workspace.lines("seen"), workspace.status()["conditions"]) == ([VALUE, "second"], [])
    assert workspace.cli("logs", "j/plain").stdout == "unset second\n"


def test_node_tasks_and_ready_commands_get_secrets_and_a_missing_file_fails_only_its_item(workspace):
    (workspace.jobs / "out-2").write_text("earlier")
    by_item = {"TOKEN": {"fromFile": "../{{ item }}"}}
    tasks = [
        task("prep", "echo $TOKEN; sleep 1000 &", type="NodePrep"),
        task("service", "sleep 1000", type="Service", ready="echo $TOKEN > ready"),
        task("t", wait_for_file("ready"), sweep={"values": ["token", "absent"]}, env=by_item, stdout="out-*"),
    ]
    workspace.run(job("j", *tasks, env=ENV), status=1)
    assert (workspace.lines("ready"), workspace.cli("logs", "j/prep").stdout) == ([VALUE], "***\n")
    (failed,) = (one for one in workspace.subtasks() if one["state"] == "Failed")
    assert (failed["index"], failed["reason"], workspace.lines("out-2")) == (2, "FileNotOpened", ["earlier"])
    assert f"could not read the secret TOKEN from {workspace.jobs}/../absent on node" in failed["message"]
