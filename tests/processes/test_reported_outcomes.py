"""What the real command says of signals, shells, schedules and refused edits."""

import yaml

from tests.support.manifests import cluster, job, task

DIE = ["sh", "-c", "kill -9 $$"]


def test_a_signal_is_judged_by_its_exit_code_and_a_shell_gets_its_values(workspace):
    tasks = [
        task("alone", DIE, validExitCodes=[0, 137]),
        task("chained", "sh -c 'kill -9 $$' && true", validExitCodes=[0, 137]),
        task("unlisted", DIE, validExitCodes=[0, 143]),
        task("wrapped", 'test "$WHERE" = "my env"', shell=["env", "WHERE={{ vars.env }}", "bash", "-c"]),
    ]
    workspace.run(job("j", *tasks, vars={"env": "my env"}), status=1)
    assert {row["task"]: (row["reason"], row["exitCode"]) for row in workspace.subtasks()} == {
        "alone": ("Succeeded", 137),
        "chained": ("Succeeded", 137),
        "unlisted": ("Signal", None),
        "wrapped": ("Succeeded", 0),
    }
    (attempt,) = workspace.json("describe", "job", "j/wrapped")["attempts"]
    assert attempt["shell"] == ["env", "WHERE=my env", "bash", "-c"]


def test_expand_shows_the_shell_and_the_next_five_times(workspace):
    weekends = job(schedule={"cron": "0 8 * * Sat-Sun"}, shell=["{{ vars.sh }}", "-c"], vars={"sh": "zsh"})
    path = workspace.put(cluster(timezone="Asia/Tokyo"), weekends)
    shown = workspace.cli("expand", path)
    assert shown.stdout == "j/t/1\n    # shell: zsh -c\n    true\n"
    heading, *lines = shown.stderr.splitlines()
    assert heading == "Next times of j (Asia/Tokyo):"
    assert {line.split()[0] for line in lines} == {"Sat", "Sun"}
    for data in (workspace.json("expand", path), yaml.safe_load(workspace.cli("expand", path, "-o", "yaml").stdout)):
        assert data["items"][0]["shell"] == ["zsh", "-c"]
        assert [time[10:] for time in data["schedules"][0]["nextTimes"]] == ["T08:00:00+09:00"] * 5


def test_sync_and_wait_tell_of_a_refused_edit(workspace):
    workspace.put(job())
    workspace.serve()
    workspace.cli("sync", "--strict")
    assert "refused" not in workspace.cli("wait", "j").stderr
    workspace.put(job(priorty="Highest"))
    workspace.cli("sync", status=0)
    workspace.cli("sync", "--strict", status=1)
    said = workspace.cli("wait", "j", status=0).stderr
    assert said.count("the latest edit of j was refused") == 1
    assert 'unknown field "priorty"' in said


def test_run_prints_a_warning_about_a_sheet_that_a_task_wrote(workspace):
    split = task("split", "printf 'a.fq\\nb.fq\\n' > parts.csv")
    use = task("use", "true", sweep={"file": "parts.csv", "from": "split"})
    assert (
        "warning: split wrote parts.csv:1: this line looks like an item" in workspace.run(job("j", split, use)).stderr
    )
