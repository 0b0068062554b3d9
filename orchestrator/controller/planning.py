"""`plan`, `rerun --dry-run`, and `explain` with no controller: questions for a core that is then thrown away."""

import math
import os
import posixpath
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from orchestrator.controller.evidence import hold_to_expect
from orchestrator.controller.files.planned import AskController, plan_checks
from orchestrator.controller.folder.scanner import Scanner
from orchestrator.controller.loop import now
from orchestrator.controller.memberships import is_admin_blocking
from orchestrator.core.engine import Core, Quarantines
from orchestrator.host import hardware, processes, users
from orchestrator.model.diagnostics import Diagnostic
from orchestrator.model.faults import is_refusal
from orchestrator.model.folder import Directory, FolderView, ManifestFile, Step
from orchestrator.model.protocol.commands import Reply, Rerun
from orchestrator.model.protocol.explanation import Explanation
from orchestrator.model.records.file_questions import Findings
from orchestrator.model.records.transfers import Snapshot
from orchestrator.model.spec.cluster_settings import BackupSpec, cluster_spec
from orchestrator.model.spec.policy import names_groups, owners_named_in
from orchestrator.model.spec.resources import GroupsUnknown, Machine
from orchestrator.model.values import format_duration
from orchestrator.store.database import open_empty
from orchestrator.store.reader import Reader
from orchestrator.store.writer import Writer

T = TypeVar("T")


class Plan(NamedTuple):
    steps: list[Step]
    diagnostics: list[Diagnostic]
    notice: str
    notes: dict[str, list[str]]  # about their files, by the jobs' names


def plan(folder: str, state_dir: Path, reader: Reader, ask_controller: AskController | None = None) -> Plan:
    """Plans a pass over the folder. Files are looked at through the controller if there is one, and else here."""
    watched = reader.header().folder
    root = watched if watched and os.path.realpath(watched) == os.path.realpath(folder) else folder
    machine = hardware.machine()
    cluster = cluster_spec(reader.header().cluster)
    view = Scanner(root, state_dir, partial(is_admin_blocking, cluster, machine), reader).scan(settle=False).view
    assert view

    def make_pass(core: Core) -> Plan:
        core.skip_filters()
        backup = core.cluster.backup
        # The second pass is the one after pruneDelay.
        steps = core.folder_seen(now(), view) + core.folder_seen(now()._replace(monotonic=math.inf), view)
        steps = _with_backups(steps, backup, core.cluster.backup)
        diagnostics = [entry for path in view.files for entry in core.files[path].diagnostics]
        hold = hold_to_expect(state_dir, reader)
        outdating, notes = plan_checks(core, reader, view, ask_controller)
        notice = hold.message if hold else core.folder_status
        return Plan([*dict.fromkeys(steps), *outdating], diagnostics, notice, notes)

    return _ask_throwaway_core(reader, machine, make_pass, view)


def plan_against(folder: str, files: list[ManifestFile], old_folder: str, old_files: list[ManifestFile]) -> Plan:
    """Plans the change from the old files to the new, as if the old ones' jobs had finished.

    Who owns the files is not known, so each counts as an administrator's.
    """
    machine = replace(hardware.machine(), user="root", groups=_groups_of_named_owners(old_files + files))
    at = now()
    with closing(Writer(open_empty())) as store:
        core = Core(Snapshot(), store, at, "", machine)
        core.skip_filters()
        core.ignore_owners()
        core.folder_seen(at, _view(folder, old_folder, old_files))
        core.assume_finished()
        store.commit(core.decide(at, with_pass=False).changes)
        before = dict(core.declarations)
        backup = core.cluster.backup
        steps = core.folder_seen(at, _view(folder, folder, files), confirm=True)
        steps = _with_backups(steps, backup, core.cluster.backup)
        mentioned = {(step.kind, step.name) for step in steps}
        gone = (one for key, one in before.items() if key not in core.declarations)
        message = "its manifest is removed: an active run would be canceled"
        steps += [Step("remove", one.kind, one.name, message) for one in gone if (one.kind, one.name) not in mentioned]
    refusals = [entry for file in core.files.values() for entry in file.diagnostics if entry.code == "refused"]
    return Plan(steps, refusals, core.folder_status, {})


def _with_backups(steps: list[Step], old: BackupSpec | None, new: BackupSpec | None) -> list[Step]:
    """Adds to the Cluster's step what would become of the automatic backups, if that changes."""
    if new == old:
        return steps
    change = "automatic backups stop"
    if new:
        change = f"a backup goes to {new.to} every {format_duration(new.every)}, keeping the newest {new.keep}"
    return [
        Step(step.action, step.kind, step.name, f"{step.message}; {change}") if step.kind == "Cluster" else step
        for step in steps
    ]


def _groups_of_named_owners(files: list[ManifestFile]) -> dict[str, frozenset[str]]:
    """Looks up the groups of the owners that the manifests name, unless no manifest gives a right to a group."""
    documents = [manifest.document for file in files for manifest in file.manifests]
    if not any(map(names_groups, documents)):
        return {}
    return {owner: users.groups_of(owner) for document in documents for owner in owners_named_in(document)}


def _view(root: str, found_in: str, files: list[ManifestFile]) -> FolderView:
    paths = {posixpath.join(root, posixpath.relpath(file.path, found_in)): file for file in files}
    directories = dict.fromkeys([root, *map(posixpath.dirname, paths)], Directory(""))
    return FolderView(root, {path: replace(file, path=path, owner="root") for path, file in paths.items()}, directories)


def explain(reader: Reader, job: str) -> Explanation:
    def ask(core: Core) -> Explanation:
        core.assume_runners_unchanged()
        return core.explain(now(), job, "root")

    return _ask_throwaway_core(reader, hardware.machine(), ask, None)


def preview_rerun(reader: Reader, machine: Machine, command: Rerun, user: str, findings: Findings | None) -> Reply:
    return _ask_throwaway_core(reader, machine, lambda core: core.preview_rerun(now(), command, user, findings), None)


def _ask_throwaway_core(reader: Reader, machine: Machine, ask: Callable[[Core], T], view: FolderView | None) -> T:
    """Loads a core from the store, and returns its answer to a question.

    The question is asked again after an exception. If the core lacked a user's groups, they are looked up first.
    Otherwise the culprit is quarantined, as a controller would do.
    """
    quarantines = None
    while True:
        with reader.read_transaction():
            snapshot = reader.snapshot()
            if quarantines is None:
                quarantines = Quarantines({job_id: saved.cause for job_id, saved in snapshot.quarantines.items()})
            try:
                core = Core(snapshot, reader, now(), processes.boot_id(), machine, quarantines.copy())
                core.skip_estimates()  # a reader that asks the controller cannot supply durations
                return ask(core)
            except sqlite3.Error:
                raise
            except GroupsUnknown as unknown:
                # The files' owners are likely to be next, and each would cost another pass.
                owners = {file.owner for file in view.files.values()} if view else set()
                for user in {unknown.user, *owners} - machine.groups.keys():
                    machine.groups[user] = users.groups_of(user)
            except Exception as error:
                if is_refusal(error) or not quarantines.add_first(error, view, reader):
                    raise
