"""ORCHESTRATOR_ITEM_FILE, and Linux's limits on a program's arguments and environment."""

import json
import os
import signal

import pytest

from orchestrator.model.spec.specs import item_fields_of, task_spec
from orchestrator.node.slots import exec_limits
from tests.support.manifests import job, task
from tests.support.runner_hooks import run_in_runners
from tests.support.workspace import until

WIDE = {"id": "x", "a": "A" * 70000, "b": "é" * 70000}


def run_wide_row(workspace, command, status=0, **fields):
    (workspace.jobs / "rows.csv").write_text(f"{','.join(WIDE)}\n{','.join(WIDE.values())}\n", encoding="utf-8")
    return workspace.run(job("j", task("t", command, sweep={"file": "rows.csv"}, **fields)), status=status)


def test_a_wide_row_starts_and_is_whole_in_the_file(workspace):
    run_wide_row(workspace, 'echo {{ item.id }}; env | grep -c "_ITEM=" || :; cp "$ORCHESTRATOR_ITEM_FILE" item')
    assert (workspace.cli("logs", "j").stdout, json.loads((workspace.jobs / "item").read_bytes())) == ("x\n0\n", WIDE)


@pytest.mark.parametrize(
    ("command", "fields", "said"),
    [
        ('echo "$ORCHESTRATOR_ITEM"', {}, "ORCHESTRATOR_ITEM would take 205.1Ki"),
        ("echo {{ item.b }}", {}, "a placeholder's value ORCHESTRATOR_VALUE_1 takes 136.7Ki"),
        ("echo {{ item.a }} {{ item.a }}", {}, "its argument 5 takes 136.7Ki"),
        ("true", {"env": {"B": "{{ item.b }}"}}, "the variable B takes 136.7Ki"),
        ("true", {"env": {f"A{n}": "{{ item.a }}" for n in range(100)}}, "arguments and variables take 6.7Mi together"),
    ],
)
def test_what_linux_cannot_pass_on_is_named(workspace, command, fields, said):
    run_wide_row(workspace, command, status=1, **fields)
    (subtask,) = workspace.subtasks()
    assert (subtask["reason"], said in subtask["message"]) == ("CommandNotStarted", True), subtask["message"]
    assert "$ORCHESTRATOR_ITEM_FILE" in subtask["message"]


def test_the_longest_item_that_linux_takes_is_still_a_variable(workspace):
    longest = 2**17 - len("ORCHESTRATOR_ITEM=") - 1
    items = ["é" * (longest // 2) + "x" * extra for extra in (longest % 2, longest % 2 + 1)]
    workspace.run(job("j", task("t", "{ env | grep _ITEM= || :; } | wc -c", sweep={"values": items})))
    assert workspace.cli("logs", "j").stdout.split() == [str(2**17), "0"]


def test_a_value_that_is_too_long_for_a_placeholder_is_whole_in_the_file(workspace):
    workspace.run(job("j", task("t", 'wc -c < "$ORCHESTRATOR_ITEM_FILE"', sweep={"values": ["a", "x" * 140000]})))
    assert workspace.cli("logs", "j").stdout.split() == ["1", "140000"]
    assert len(workspace.json("expand", "jobs/j.yaml")["items"]) == 2


def test_one_cell_may_be_longer_than_a_variable(workspace):
    (workspace.jobs / "rows.csv").write_text(f"id,seq\nb,{'A' * 200000}\n")
    workspace.run(job("j", task("t", 'cp "$ORCHESTRATOR_ITEM_FILE" {{ item.id }}', sweep={"file": "rows.csv"})))
    assert json.loads((workspace.jobs / "b").read_bytes()) == {"id": "b", "seq": "A" * 200000}


def test_a_list_of_nodes_that_is_too_long_is_left_to_the_host_file():
    nodes = "9000 " + "a-long-node-name 64 " * 9000
    env = {"ORCHESTRATOR_ITEM": "", "CCP_NODES": nodes, "CCP_NODES_CORES": nodes}
    with pytest.raises(exec_limits.TooLong, match=r"CCP_NODES would take .* \$ORCHESTRATOR_HOSTFILE"):
        exec_limits.drop_oversized(dict(env), ["echo $CCP_NODES"])
    exec_limits.drop_oversized(env, ["true"])
    assert env == {"ORCHESTRATOR_ITEM": ""}


def test_each_of_a_series_reads_its_own_item_whatever_the_last_did_to_the_file(workspace):
    spoil = "case $((* % 20)) in 1) rm $f;; 2) ln $f kept-*;; 3) chmod 644 $f;; 4) ln -sf $PWD/other $f;; esac"
    command = (
        f'f=$ORCHESTRATOR_ITEM_FILE; [ "$(< $f)" = "$ORCHESTRATOR_ITEM" ]; ((* % 20 != 4)) || stat -c %a $f; {spoil}'
    )
    (workspace.jobs / "other").write_text("untouched")
    basic = task("basic", 'wc -c < "$ORCHESTRATOR_ITEM_FILE"')
    workspace.run(job("j", task("t", command, sweep={"values": [str(n) for n in range(200, 0, -1)]}), basic))
    assert (set(workspace.cli("logs", "j/t").stdout.split()), workspace.cli("logs", "j/basic").stdout) == (
        {"600"},
        "0\n",
    )
    assert (workspace.lines("other"), workspace.lines("kept-182")) == (["untouched"], ["19"])
    assert not list(workspace.state.glob("logs/*/orchestrator-item-*"))


@pytest.mark.parametrize("runner_too", [False, True])
def test_the_file_is_removed_after_its_slot_is_killed(workspace, runner_too):
    command = "echo $ORCHESTRATOR_ITEM_FILE > path; exec sleep 1000"
    workspace.put(job("j", task("t", command, sweep="1-1", rerunnable=False)))
    workspace.serve()
    workspace.has_running()
    (path,) = until(lambda: workspace.lines("path"))
    assert workspace.lines(path) == ["1"]
    doomed = [*workspace.runner.children(), *[workspace.runner] * runner_too]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in doomed:
            process.send_signal(number)
    workspace.reaches("Failed")
    until(lambda: not workspace.lines(path))


def test_the_file_is_removed_although_the_runner_dies_while_it_clears_up_after_the_slot(workspace):
    died = str(workspace.path / "died")
    imports = "import os; from orchestrator.node.slots.pool import Pool"
    run_in_runners(workspace, f"{imports}; Pool._clear_up_after = lambda *_: os._exit(open({died!r}, 'a').tell())")
    command = "echo $ORCHESTRATOR_ITEM_FILE > path; kill -KILL $PPID"
    workspace.run(job("j", task("t", command, sweep="1-1", rerunnable=False)), status=1)
    (path,) = workspace.lines("path")
    assert (os.path.exists(died), os.path.exists(path)) == (True, False)


def test_a_task_that_names_the_file_reads_every_column():
    sweep = {"values": [{"a": "1", "b": "2"}]}
    commands = ("echo {{ item.a }}", "echo {{ item.a }}; cat $ORCHESTRATOR_ITEM_FILE")
    assert [item_fields_of(task_spec(task("t", command, sweep=sweep), {}).program) for command in commands] == [
        {"a"},
        set(),
    ]


def test_the_json_keeps_types_and_moves_to_a_file_when_it_is_too_long(workspace):
    items = [{"on": False, "id": "007"}, {"on": None, "id": "x" * 140000}, {"on": 1.5, "id": "1"}]
    command = (
        'echo "${ORCHESTRATOR_ITEM_JSON-$(< $ORCHESTRATOR_ITEM_JSON_FILE)}" > *; cp $ORCHESTRATOR_ITEM_FILE text-*'
    )
    unready = task("unready", 'echo "$ORCHESTRATOR_ITEM_JSON"', sweep={"values": items[1:2]})
    basic = task("basic", 'echo "$ORCHESTRATOR_ITEM_JSON" > basic')
    workspace.run(job("j", task("t", command, sweep={"values": items}), unready, basic), status=1, cores=1)
    assert [json.loads(workspace.lines(name)[0]) for name in ("1", "2", "3", "basic")] == [*items, None]
    assert workspace.lines("text-1") == ['{"on":"false","id":"007"}']
    (failed,) = (one for one in workspace.subtasks() if one["state"] == "Failed")
    assert "read the file $ORCHESTRATOR_ITEM_JSON_FILE" in failed["message"]
    assert not list(workspace.state.glob("logs/*/orchestrator-item-*"))
