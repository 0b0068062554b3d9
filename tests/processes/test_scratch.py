"""`scratch: true`, and the owner's rights for scratch folders and secrets."""

import errno
import os
import pwd
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from orchestrator.host.processes import boot_id
from orchestrator.host.tree_removal import remove_tree
from orchestrator.model.spec.specs import job_spec, needs_current_runner
from orchestrator.node.slots.scratch import ScratchRecord
from tests.support.manifests import cluster, job, task
from tests.support.network import Network
from tests.support.workspace import Workspace, until

IS_ROOT = os.geteuid() == 0
OWNER = "nobody" if IS_ROOT else pwd.getpwuid(os.geteuid()).pw_name
needs_root = pytest.mark.skipif(not IS_ROOT, reason="acting as other accounts needs root")
FILL = (
    "(cd $TMPDIR; mkdir -p a/b c; touch a/b/file c/file; mkfifo pipe; ln -s $OLDPWD/kept a/link; chmod 0 a/b; "
    "chmod 500 a c .); echo $TMPDIR >> made"
)


@pytest.fixture
def workspace():
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        workspace.path.chmod(0o755)
        workspace.temporary = workspace.path / "tmp"
        for shared in (workspace.jobs, workspace.temporary, workspace.jobs / "kept"):
            shared.mkdir(exist_ok=True)
            shared.chmod(0o777)
        (workspace.jobs / "kept/file").write_text("untouched")
        yield workspace
        workspace.close()


def with_scratch(workspace, *tasks):
    return job("j", *tasks, scratch=True, owner=OWNER, env={"TMPDIR": str(workspace.temporary)})


def is_clean(workspace):
    assert workspace.lines("kept/file") == ["untouched"]
    assert (workspace.jobs / "kept").stat().st_mode & 0o777 == 0o777
    return not list(workspace.temporary.iterdir())


def records(workspace):
    return list(workspace.path.glob("**/runners/*/scratch-*"))


def kill(processes):
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def test_each_attempt_has_its_own_folder_which_goes_however_it_ends(workspace):
    tasks = [
        task("prep", f"{FILL}; sleep 1000 &", type="NodePrep"),
        task("short", "ls -A $TMPDIR; stat -c '%a %U' $TMPDIR; touch $TMPDIR/file; echo $TMPDIR >> made", sweep="1-30"),
        task("fails", f"{FILL}; exit 1", retries=1),
        task("stray", f"{FILL}; (trap 'chmod 700 $TMPDIR; touch $TMPDIR/late' EXIT; sleep 1000) &"),
        task("swapped", "rmdir $TMPDIR; ln -s $PWD/kept $TMPDIR"),
        task("unstarted", ["no-such-program"]),
        task("without", "echo $TMPDIR", scratch=False),
        task("nowhere", env={"TMPDIR": "/no/such"}),
    ]
    workspace.run(with_scratch(workspace, *tasks), status=1)
    assert (is_clean(workspace), len(set(workspace.lines("made")))) == (True, 34)
    assert workspace.cli("logs", "j/short").stdout == f"700 {OWNER}\n" * 30
    assert workspace.cli("logs", "j/without").stdout == f"{workspace.temporary}\n"
    failed = {one["task"]: one for one in workspace.subtasks() if one["state"] == "Failed"}
    assert failed.keys() == {"fails", "unstarted", "nowhere"}
    assert "could not make its scratch folder in /no/such on node" in failed["nowhere"]["message"]
    until(lambda: not records(workspace), "the records to go")


@pytest.mark.parametrize(
    "end", ["slot", "reboot", *(pytest.param(end, marks=pytest.mark.slow) for end in ("cancel", "runner", "both"))]
)
def test_the_folder_goes_after_a_cancel_or_a_crash(workspace, end):
    workspace.put(with_scratch(workspace, task("t", f"{FILL}; exec sleep 1000", rerunnable=False)))
    workspace.serve()
    until(lambda: workspace.lines("made"))
    assert not is_clean(workspace)
    slots = workspace.runner.children()
    if end == "cancel":
        workspace.cli("cancel", "j")
    elif end == "reboot":
        kill(workspace.processes())
        until(lambda: not workspace.processes())
        (spool,) = workspace.state.glob("runners/*/spool")
        spool.write_bytes(spool.read_bytes().replace(boot_id().encode(), b"0" * len(boot_id())))
        workspace.serve()
    else:
        kill({"slot": slots, "runner": [workspace.runner], "both": [workspace.runner, *slots]}[end])
    workspace.reaches("Canceled" if end == "cancel" else "Failed")
    until(lambda: is_clean(workspace), "the folder to go")
    if end != "cancel":  # there the slot lives on
        until(lambda: not records(workspace), "its record to go")


@needs_root
def test_what_a_dead_slot_left_is_removed_with_only_the_owners_rights(workspace):
    workspace.put(with_scratch(workspace, task("t", f"{FILL}; exec sleep 1000", rerunnable=False)))
    workspace.serve()
    (folder,) = map(Path, until(lambda: workspace.lines("made")))
    (folder / "roots").mkdir()
    (folder / "roots/file").touch()
    kill(workspace.runner.children())
    log = next(workspace.state.glob("runners/*/runner.log"))
    until(lambda: f"could not remove all of the scratch folder '{folder}'" in log.read_text())
    assert [path.name for path in folder.rglob("*")] == ["roots", "file"]

    (folder / "roots/file").unlink()
    kill([workspace.runner])
    until(lambda: is_clean(workspace) and not records(workspace), "the next runner to try again")


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize("where", ["here", "on another machine"])
def test_all_of_it_works_for_another_account_across_a_restart(workspace, where):
    for name, owner in (("mine", OWNER), ("roots", "root")):
        (workspace.jobs / name).write_text(f"value-of-{name}\n")
        (workspace.jobs / name).chmod(0o600)
        os.chown(workspace.jobs / name, pwd.getpwnam(owner).pw_uid, 0)
    command = f"{FILL}; until [ -e go ]; do sleep 0.02; done; echo $INSIDE $TOKEN ${{#TOKEN}} $(id -un)"
    tasks = [task(name, command, env={"TOKEN": {"fromFile": name}}) for name in ("mine", "roots")]
    settings = {"env": {"TMPDIR": str(workspace.temporary)}}
    if where == "here":
        workspace.put(cluster(**settings))
        (serve := workspace.serve)()
    else:
        (network := Network(workspace, **settings)).join("a", cores=2)
        serve = network.serve
    workspace.put(job("j", *tasks, scratch=True, wrapper=["env", "INSIDE=yes"], owner=OWNER))
    until(lambda: workspace.lines("made"))
    workspace.stop()
    (workspace.jobs / "go").touch()
    until(lambda: is_clean(workspace), "the folder to go with no controller")
    serve()
    workspace.reaches("Failed")
    assert workspace.cli("logs", "j/mine").stdout == f"yes *** 13 {OWNER}\n"
    (failed,) = (one for one in workspace.subtasks() if one["state"] == "Failed")
    assert (failed["task"], failed["message"].endswith("Permission denied")) == ("roots", True)


def test_scratch_outdates_nothing_and_needs_a_current_runner():
    plain, scratch = job_spec(job()), job_spec(job(scratch=True))
    assert plain.tasks[0].command_hash == scratch.tasks[0].command_hash
    assert (needs_current_runner(plain), needs_current_runner(scratch)) == (False, True)


def test_an_entry_that_was_cut_short_names_no_folder(tmp_path):
    (path := tmp_path / "record").write_bytes(b"\0/home/ada")
    record = ScratchRecord(path)
    record.add(folder := "/home/ada/new\nline/orchestrator-scratch-0123456789ab")
    assert record.folders() == [folder]


def test_a_tree_that_is_deeper_than_any_path_is_removed(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    for _ in range(1500):
        os.mkdir("deep", dir_fd=folder)
        folder, outer = os.open("deep", os.O_RDONLY, dir_fd=folder), folder
        os.close(outer)
    os.close(folder)
    remove_tree(str(tmp_path / "deep"))
    assert list(tmp_path.iterdir()) == []


def test_removal_stops_if_its_folder_is_moved_out_of_the_tree(tmp_path):
    (tmp_path / "scratch/inner").mkdir(parents=True)
    (file := tmp_path / "scratch/inner/file").touch()
    (tmp_path / "outside").mkdir()

    def move_once_emptied():
        if file.parent.exists() and not file.exists():
            file.parent.rename(tmp_path / "outside/inner")

    with pytest.raises(OSError, match="moved out"):
        remove_tree(str(tmp_path / "scratch"), move_once_emptied)
    assert (tmp_path / "outside/inner").exists()


def test_a_folder_that_the_kernel_calls_busy_is_not_entered(tmp_path, monkeypatch):
    for name in ("mount", "other"):
        (tmp_path / "scratch" / name).mkdir(parents=True)
        (tmp_path / "scratch" / name / "file").touch()

    def rmdir(name, real=os.rmdir, **options):
        if name == "mount":
            raise OSError(errno.EBUSY, "Device or resource busy")
        real(name, **options)

    monkeypatch.setattr(os, "rmdir", rmdir)
    with pytest.raises(OSError, match="busy"):
        remove_tree(str(tmp_path / "scratch"))
    assert [path.name for path in (tmp_path / "scratch").rglob("*")] == ["mount", "file"]
