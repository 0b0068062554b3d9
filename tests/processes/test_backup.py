"""`backup` and `restore`, through the real command."""

import gzip
import io
import json
import os
import pwd
import shutil
import sqlite3
import stat
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from orchestrator.backup.archive import BadBackup, verify_archive
from orchestrator.controller.provisioning.fetched_logs import FetchedLogs
from orchestrator.model.protocol.messages import ReadLog
from orchestrator.store.backup_records import last_good_backup
from orchestrator.store.restore_mark import RestoreMark, read_restore_mark, write_restore_mark
from tests.support.manifests import job, task
from tests.support.workspace import PROJECT, until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="giving files to other accounts needs root")
KEYS = {"cluster/id": b"0123", "cluster/authority.pem": b"authority", "tokens.key": b"k" * 32}
LOG = "logs/3/0/4.stdout"
# Kills the command just before it makes the change of name with the given number.
KILLED_AT = """
import os, sys
import orchestrator.cli.backup, orchestrator.cli.main
left = [int(sys.argv.pop(1))]

def count(event, _):
    if event == "os.rename":
        left[0] -= 1
        if left[0] == 0:
            os.kill(os.getpid(), 9)

sys.addaudithook(count)
orchestrator.cli.main.main()
"""


@pytest.fixture
def state(workspace):
    """The state of the first release, with keys."""
    shutil.copytree(PROJECT / "tests/released/format-1/state", workspace.state)
    (workspace.state / "cluster").mkdir()
    for name, data in KEYS.items():
        (workspace.state / name).write_bytes(data)
    return workspace.state


@pytest.fixture
def saved(workspace, state):
    workspace.cli("backup", "saved.tar.gz", "--logs")
    return workspace.path / "saved.tar.gz"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def dump(state):
    with closing(sqlite3.connect(state / "state.db")) as database:
        return [database.execute("PRAGMA user_version").fetchone(), *database.iterdump()]


def repack(path, change=lambda name, data: data, extra=None):
    with tarfile.open(path) as archive:
        members = [(entry, change(entry.name, archive.extractfile(entry).read())) for entry in archive]
    with tarfile.open(path, "w:gz") as archive:
        for entry, data in [*members, *([(extra, b"")] if extra else [])]:
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def test_the_logs_of_released_nodes_come_back_and_are_found_under_their_jobs_old_id(workspace, state):
    attempt = SimpleNamespace(id=7, job_id=100_009, logged_under=9, node="Cloud-1")
    copies = FetchedLogs(state, 9, attempt.node)
    copies.write(attempt, "stdout", 0, b"the only copy")
    copies.mark_fetched(8)
    workspace.cli("backup", "saved.tar.gz", "--logs")
    workspace.cli("restore", "saved.tar.gz", "--state", new := workspace.path / "new")
    found = FetchedLogs.of(new, attempt)
    assert (found.fetched_below, found.read(ReadLog(0, "", "logs/9/0/7.stdout", 0, 99)).data) == (8, b"the only copy")
    assert stat.S_IMODE((new / "fetched-logs").stat().st_mode) == 0o700


def test_revocations_are_restored_and_those_of_the_folder_are_kept_too(workspace, state):
    def revoked():
        return [one["node"] for one in workspace.json("get", "invitations", "--state-is", "revoked")["items"]]

    workspace.cli("node", "revoke", "a", "--unseen")
    workspace.cli("backup", "saved.tar.gz")
    (state / "cluster/invitations.json").unlink()
    workspace.cli("node", "revoke", "b", "--unseen")
    (state / "state.db").unlink()
    workspace.cli("restore", "saved.tar.gz")
    assert revoked() == ["a", "b"]
    workspace.use_state(workspace.path / "new")
    assert "revoked since the backup work again" in workspace.cli("restore", "saved.tar.gz").stderr
    assert revoked() == ["a"]


def test_a_state_of_the_first_release_comes_back_as_it_was(workspace, state):
    before = time.time()
    workspace.cli("backup", "saved.tar.gz", "--logs")
    after = time.time()
    assert stat.S_IMODE((workspace.path / "saved.tar.gz").stat().st_mode) == 0o600
    assert last_good_backup(state).path == str(workspace.path / "saved.tar.gz")
    workspace.cli("restore", "saved.tar.gz", "--state", new := workspace.path / "elsewhere/state")
    assert dump(new) == dump(state)
    assert contents(new / "logs") == contents(state / "logs")
    assert {name: (new / name).read_bytes() for name in KEYS} == KEYS
    assert {stat.S_IMODE((new / name).stat().st_mode) for name in (*KEYS, "state.db", LOG)} == {0o600}
    assert not (new / "runners").exists()
    mark = read_restore_mark(new)
    assert before < mark.backup_time < after < mark.epoch / 1e6 < time.time()


def test_logs_are_left_out_unless_they_are_asked_for(workspace, state):
    workspace.cli("backup", "saved.tar.gz")
    with tarfile.open(workspace.path / "saved.tar.gz") as archive:
        assert archive.getnames() == ["backup.json", "state.db", *KEYS]


def test_the_epoch_rises_even_if_the_clock_is_behind(workspace, state):
    write_restore_mark(state, RestoreMark(2**61, 1.0))
    workspace.cli("backup", "saved.tar.gz")
    workspace.cli("restore", "saved.tar.gz", "--state", "new")
    assert read_restore_mark(workspace.path / "new").epoch == 2**61 + 1


def test_a_backup_of_a_busy_controller_is_of_one_moment(workspace):
    workspace.put(job("j", task(command="echo *", sweep="1-1000000")))
    workspace.serve()
    finished = until(lambda: workspace.status().get("counts", {}).get("finished"))
    workspace.cli("backup", "saved.tar.gz")
    workspace.cli("restore", "saved.tar.gz", "--state", "new")
    counts = workspace.json("get", "job", "j", "--state", "new")["status"]["counts"]
    with closing(sqlite3.connect(workspace.path / "new/state.db")) as database:
        assert database.execute("SELECT count(*) FROM attempts").fetchone() == (counts["finished"],)
    assert counts["finished"] >= finished
    until(lambda: workspace.status()["counts"]["finished"] > counts["finished"])
    assert "is in use" in workspace.cli("restore", "saved.tar.gz", status=1).stderr


def test_a_folder_that_lost_its_database_keeps_the_rest_but_not_the_old_journal(workspace):
    workspace.run(job("first", task(command="echo one")))
    workspace.cli("backup", "saved.tar.gz", "--logs")
    backed_up = dump(workspace.state)
    workspace.put(job("second", task(command="echo two")))
    workspace.serve()
    workspace.reaches("Finished", "second")
    workspace.kill()
    (workspace.state / "state.db").unlink()
    assert (workspace.state / "state.db-wal").stat().st_size
    logs = contents(workspace.state / "logs")
    assert "Kept what" in workspace.cli("restore", "saved.tar.gz").stderr
    assert dump(workspace.state) == backed_up
    assert contents(workspace.state / "logs") == logs
    assert list(workspace.state.glob("runners/*/spool")) and (workspace.state / "watermark").exists()


def test_keys_that_were_replaced_since_the_backup_stay(workspace, state, saved):
    (state / "state.db").unlink()
    (state / "cluster/authority.pem").write_text("newer")
    (state / "tokens.key").unlink()
    workspace.cli("restore", saved)
    assert (state / "cluster/authority.pem").read_text() == "newer"
    assert (state / "tokens.key").read_bytes() == KEYS["tokens.key"]


@pytest.mark.parametrize("missing", [["cluster/authority.pem"], ["cluster/id", "cluster/authority.pem"]])
def test_keys_that_are_missing_from_the_clusters_folder_come_back(workspace, state, saved, missing):
    for name in ("state.db", *missing):
        (state / name).unlink()
    workspace.cli("restore", saved)
    assert {name: (state / name).read_bytes() for name in KEYS} == KEYS


def test_the_invitations_of_an_authority_that_has_been_replaced_are_not_listed_again(workspace, state):
    workspace.cli("node", "revoke", "a", "--unseen")
    workspace.cli("backup", "saved.tar.gz")
    for name in ("state.db", "cluster/invitations.json"):
        (state / name).unlink()
    (state / "cluster/authority.pem").write_text("newer")
    workspace.cli("restore", "saved.tar.gz")
    assert workspace.json("get", "invitations")["items"] == []


def test_a_damaged_list_of_invitations_does_not_replace_a_good_backup(workspace, state, saved):
    before = saved.read_bytes()
    (state / "cluster/invitations.json").write_text("[")
    assert "invitations.json is damaged" in workspace.cli("backup", saved, status=1).stderr
    assert saved.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("state.db", "already has a database"),
        ("thesis.tex", "thesis.tex"),
        ("cluster/id", "another cluster"),
        ("cluster/invitations.json", "is damaged"),
    ],
)
def test_a_folder_that_is_taken_is_refused_and_left_alone(workspace, saved, name, complaint):
    (path := workspace.path / "new" / name).parent.mkdir(parents=True)
    path.write_text("mine")
    assert complaint in workspace.cli("restore", saved, "--state", "new", status=1).stderr
    assert contents(workspace.path / "new") == {name: b"mine"}


def test_no_cut_or_changed_byte_goes_unnoticed(saved):
    whole = saved.read_bytes()
    places = [*range(10, len(whole), 97), *range(len(whole) - 8, len(whole))]
    changed = (whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :] for place in places)
    for damaged in (b"", *(whole[:place] for place in places), *changed):
        saved.write_bytes(damaged)
        try:
            verify_archive(saved)
        except BadBackup:
            continue
        assert gzip.decompress(damaged) == gzip.decompress(whole)  # some data can be compressed in two ways


def with_header(**fields):
    return lambda name, data: json.dumps(json.loads(data) | fields).encode() if name == "backup.json" else data


def entry(name, kind=tarfile.REGTYPE):
    made = tarfile.TarInfo(name)
    made.type, made.linkname = kind, "../../outside"
    return made


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"change": with_header(format=2, time="later")}, "newer release"),
        ({"change": with_header(state_format=99)}, "newer release"),
        ({"change": lambda name, data: data[:-1] if name == "state.db" else data}, "is damaged"),
        ({"extra": entry("../../outside")}, "which no backup does"),
        ({"extra": entry("logs/1/0/../../../../../outside")}, "which no backup does"),
        ({"extra": entry("logs/1/0/1.stdout", tarfile.SYMTYPE)}, "not a regular file"),
        ({"extra": entry("logs/1/0/1.stdout", tarfile.LNKTYPE)}, "not a regular file"),
    ],
)
def test_a_bad_backup_changes_nothing(workspace, saved, options, complaint):
    repack(saved, **options)
    before = sorted(workspace.path.iterdir())
    assert complaint in workspace.cli("restore", saved, "--state", "new", status=1).stderr
    assert sorted(workspace.path.iterdir()) == before


@pytest.mark.slow
def test_no_controller_starts_from_a_restore_that_was_killed_and_it_can_be_done_again(workspace, state, saved):
    for step in range(1, 100):
        new = workspace.path / f"new-{step}"
        if not subprocess.run(
            [sys.executable, "-c", KILLED_AT, str(step), "restore", saved, "--state", new]
        ).returncode:
            break
        refusal = workspace.cli("serve", "jobs", "--http", "off", "--state", new, status=1).stderr
        assert "did not finish" in refusal and not (new / "state.db").exists()
        workspace.cli("restore", saved, "--state", new)
        assert (dump(new), contents(new / "logs")) == (dump(state), contents(state / "logs"))
    assert step > 5


def test_a_backup_replaces_only_an_earlier_backup(workspace, state, saved):
    first = verify_archive(saved)
    workspace.cli("backup", saved)
    assert verify_archive(saved).time > first.time
    (notes := workspace.path / "notes").write_text("mine")
    assert "not an earlier backup" in workspace.cli("backup", notes, status=1).stderr
    assert notes.read_text() == "mine"
    assert "inside the state folder" in workspace.cli("backup", state / "b", status=1).stderr
    assert "No such file" in workspace.cli("backup", "missing/b", status=1).stderr
    assert "no database" in workspace.cli("backup", "b", "--state", "jobs", status=1).stderr


def test_a_damaged_database_does_not_replace_a_good_backup(workspace, state, saved):
    good = saved.read_bytes()
    with open(state / "state.db", "r+b") as database:
        database.seek(3 * 4096)
        database.write(b"\xff" * 8192)
    assert "is damaged" in workspace.cli("backup", saved, status=1).stderr
    assert saved.read_bytes() == good
    assert [*workspace.path.glob(".*.partial"), *state.glob("backup-snapshot-*")] == []


def test_a_full_disk_spoils_no_earlier_backup_and_keeps_no_backup_from_going_elsewhere(workspace, small_disk):
    workspace.run(job("j", task(command="head -c 6000000 /dev/urandom")))
    workspace.cli("backup", path := small_disk / "saved.tar.gz", "--logs")
    first = verify_archive(path)
    assert "No space left" in workspace.cli("backup", path, "--logs", status=1).stderr
    assert (verify_archive(path), sorted(os.listdir(small_disk))) == (first, ["saved.tar.gz", "state"])
    assert "did not finish" in workspace.cli("restore", path, "--state", small_disk / "new", status=1).stderr
    assert not (small_disk / "new/state.db").exists()
    subprocess.run(f"cat /dev/zero > {small_disk}/filler", shell=True, capture_output=True)
    workspace.cli("backup", "elsewhere.tar.gz")
    assert verify_archive(workspace.path / "elsewhere.tar.gz").time > first.time


@needs_root
def test_logs_keep_their_owners_by_name(workspace, state):
    nobody = pwd.getpwnam("nobody").pw_uid
    for job_id, uid in ((3, nobody), (6, 54321)):
        subprocess.run(["chown", "-R", str(uid), state / f"logs/{job_id}"], check=True)
    workspace.cli("backup", "saved.tar.gz", "--logs")
    assert "no account 54321" in workspace.cli("restore", "saved.tar.gz", "--state", "new").stderr
    logs = workspace.path / "new/logs"
    assert {path.stat().st_uid for path in (logs / "3", *logs.glob("3/**/*"))} == {nobody}
    assert {path.stat().st_uid for path in (logs, logs / "6", *logs.glob("6/**/*"))} == {0}
    assert stat.S_IMODE(logs.stat().st_mode) == 0o711


@needs_root
def test_only_the_owners_own_regular_files_are_taken_as_logs(workspace, state):
    subprocess.run(["chown", "-R", "nobody", state / "logs/3"], check=True)
    (private := workspace.path / "private").mkdir()
    (secret := private / "1.stdout").write_text("s3cr3t")
    (state / "logs/3/1").symlink_to(private)
    (state / "logs/3/0/900.stdout").symlink_to(secret)
    (state / "logs/3/0/901.stdout").hardlink_to(secret)
    os.mkfifo(state / "logs/3/0/902.stdout")
    assert "left out 4 paths" in workspace.cli("backup", "saved.tar.gz", "--logs").stderr
    unpacked = gzip.decompress((workspace.path / "saved.tar.gz").read_bytes())
    assert (b"s3cr3t" in unpacked, LOG.encode() in unpacked) == (False, True)
