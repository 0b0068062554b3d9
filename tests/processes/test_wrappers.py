"""`wrapper`, with real processes."""

from tests.support.manifests import job, task
from tests.support.workspace import wait_for_file

SHOW = 'echo "$ORCHESTRATOR_TASK $INSIDE" >> seen'


def test_it_goes_before_every_kind_of_command(workspace):
    tasks = [
        task("prep", SHOW, type="NodePrep"),
        task("service", "sleep 1000", type="Service", ready=f"{SHOW}; touch up"),
        task("text", f"{wait_for_file('up')}; {SHOW}"),
        task("words", ["sh", "-c", SHOW]),
        task("bare", SHOW, wrapper=[]),
        task("release", SHOW, type="NodeRelease"),
    ]
    workspace.run(job("j", *tasks, wrapper=["env", "INSIDE={{ vars.env }}"], vars={"env": "a b; $c"}))
    wrapped = {f"{name} a b; $c" for name in ("prep", "service", "text", "words", "release")}
    assert set(workspace.lines("seen")) == {*wrapped, "bare "}

    (attempt,) = workspace.json("describe", "job", "j/words/1")["attempts"]
    assert (attempt["wrapper"], attempt["command"]) == (["env", "INSIDE=a b; $c"], ["sh", "-c", SHOW])
    assert "Wrapper:  env 'INSIDE=a b; $c'\n" in workspace.cli("describe", "job", "j/words/1").stdout
    expanded = {item["task"]: item.get("wrapper") for item in workspace.json("expand", "jobs/j.yaml")["items"]}
    assert (expanded["text"], expanded["bare"]) == (attempt["wrapper"], None)
    assert "XML cannot express the" in (warnings := workspace.cli("export", "j", "-o", "xml").stderr)
    assert "wrapper" in warnings


def test_a_wrapper_that_is_missing_is_named(workspace):
    workspace.run(job(wrapper=["~/no-such-wrapper"]), status=1)
    (subtask,) = workspace.subtasks()
    assert subtask["reason"] == "CommandNotStarted"
    assert "/no-such-wrapper: No such file or directory" in subtask["message"]
    assert "~" not in subtask["message"]
