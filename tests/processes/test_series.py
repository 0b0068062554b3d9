"""Sub-tasks so short that a slot is given several at once."""

import re
from collections import Counter

import pytest

from orchestrator.host.identity import Identity
from orchestrator.model.protocol.messages import Ended, Ending, Returned
from orchestrator.node.decisions.recovery import recover
from orchestrator.node.ledger import Accepted, Starting
from orchestrator.node.slots import journal
from orchestrator.node.slots.recovery import SlotRecovery
from orchestrator.node.spool import Spool
from tests.support.manifests import cluster, job, task
from tests.support.workspace import until, wait_for_file

RUNNER = "$(cat $ORCHESTRATOR_STATE/runners/*/runner.lock)"


@pytest.mark.parametrize("victims", ["$PPID", RUNNER, f"$PPID {RUNNER}"], ids=["slot", "runner", "both"])
def test_a_crash_loses_only_the_attempt_that_was_under_way(workspace, victims):
    fatal = f"kill -STOP {victims}; kill -KILL {victims}; exec sleep 1000"
    command = f"echo * >> ran; case *-$ORCHESTRATOR_ATTEMPT in 100-1|203-1) {fatal};; esac".replace("/*/", "/^*/")
    workspace.run(job("j", task("t", command, sweep="1-300")), cluster(taskCancelGracePeriod="300ms"), cores=1)
    assert Counter(workspace.lines("ran")) == {str(index): 1 + (index in (100, 203)) for index in range(1, 301)}
    assert [one["index"] for one in workspace.subtasks() if one["attempts"] > 1] == [100, 203]
    until(lambda: not workspace.processes())
    assert not list(workspace.state.glob("runners/*/slot-*"))


@pytest.mark.parametrize("victims", ["$PPID", f"$PPID {RUNNER}"], ids=["slot", "both"])
def test_the_output_of_an_attempt_that_a_crash_cut_short_is_kept_under_its_own_name(workspace, victims):
    # The first to find itself writing to a spare log stops its slot at once, before the slot can name that log.
    spare = "[[ ! -e crashed && -n $spare ]]"
    find = "for log in $ORCHESTRATOR_STATE/logs/^*/^*/slot-^*.stdout; do [[ $log -ef /dev/stdout ]] && spare=1; done"
    fatal = (
        f"kill -STOP $PPID; echo * > crashed; echo out *; echo err * >&2; kill -STOP {victims}; kill -KILL {victims}"
    )
    command = f"{find}; if {spare}; then {fatal}; fi".replace("runners/*/", "runners/^*/")
    workspace.run(job("j", task("t", command, sweep="1-300")), cluster(taskCancelGracePeriod="300ms"), cores=1)
    [index] = workspace.lines("crashed")
    assert workspace.cli("logs", f"j/t/{index}", "--attempt", "1").stdout == f"out {index}\n"
    assert workspace.cli("logs", f"j/t/{index}", "--attempt", "1", "--stderr").stdout == f"err {index}\n"
    assert sum(path.stat().st_size > 0 for path in workspace.state.glob("logs/*/*/*")) == 2


def test_a_long_one_among_silent_ones_can_be_read_while_it_runs(workspace):
    command = f"if ((* == 150)); then {wait_for_file('speak')}; echo from *; {wait_for_file('go')}; fi"
    workspace.put(job("j", task("t", command, sweep="1-200")))
    workspace.serve()
    until(lambda: workspace.status().get("counts", {}).get("finished", 0) >= 149)
    (workspace.jobs / "speak").touch()
    until(lambda: workspace.cli("logs", "j/t/150", status=None).stdout == "from 150\n")
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")


def test_those_behind_a_long_one_do_not_wait_for_it(workspace):
    command = f"case * in 100|200) {wait_for_file('done-$((* + 1))')};; 101|201) : > done-*;; esac"
    workspace.run(job("j", task("t", command, sweep="1-300", runTime="60s")))
    assert workspace.status()["counts"]["finished"] == 300


def test_each_keeps_its_own_output_and_no_empty_file_is_left(workspace):
    command = "((* % 7)) || echo out *; ((* % 5)) || echo err * >&2"
    workspace.run(job("j", task("t", command, sweep="1-300")))
    for flags, word, step in (([], "out", 7), (["--stderr"], "err", 5)):
        assert workspace.cli("logs", f"j/t/{35 * 6}", *flags).stdout == f"{word} 210\n"
        found = re.findall(rf"{word} [0-9]+", workspace.cli("logs", "j/t", *flags).stdout)
        assert found == [f"{word} {index}" for index in range(step, 301, step)]
    assert not list(workspace.state.glob("logs/**/*.std*"))


def test_one_that_moves_its_log_away_does_not_trouble_the_next(workspace):
    # The slot renames a log once its attempt has lasted a moment, which may be between `readlink` and `mv`.
    move = "mv $(readlink /proc/$$/fd/1) moved-*"
    command = f"((* % 7)) || {move} 2>/dev/null || {move}; ((* % 7 != 1)) || echo *"
    assert "warning" not in workspace.run(job("j", task("t", command, sweep="1-200"))).stderr
    assert [path.name for path in workspace.jobs.glob("moved-*") if path.read_text()] == []
    assert workspace.cli("logs", "j/t/141").stdout == "141\n"
    assert "Paused" not in workspace.cli("get", "events").stdout


def test_after_a_graceful_cancel_all_that_ran_has_finished_and_nothing_else(workspace):
    workspace.put(job("j", task("t", "echo * >> ran", sweep="1-1000000")))
    workspace.serve()
    until(lambda: len(workspace.lines("ran")) > 200)
    workspace.cli("cancel", "j", "--graceful")
    finished = workspace.reaches("Canceled")["counts"]["finished"]
    assert len(workspace.lines("ran")) == len(set(workspace.lines("ran"))) == finished


@pytest.mark.parametrize("has_journal", [True, False])
def test_the_journal_says_which_of_a_series_ended_began_or_never_started(tmp_path, has_journal):
    slot, success = Identity(2**22 + 1, 1), Ended(1, Ending.SUCCEEDED, 0.0, 1.0)
    spool = Spool(tmp_path / "spool", "boot")
    spool.add(Accepted([1, 2, 3]), *(Starting(number, 0.0, slot, 0.0, follows=number > 1) for number in (1, 2, 3)))
    if has_journal:
        assert journal.Journal(journal.path_of(tmp_path, slot)).add(journal.Step(success, 2))
    recover(spool, SlotRecovery(tmp_path))
    lost = [number for number, result in spool.results.items() if getattr(result, "ending", None) is Ending.LOST]
    assert lost == ([2] if has_journal else [1, 2, 3])
    assert not has_journal or (spool.results[1], spool.results[3]) == (success, Returned(3))
