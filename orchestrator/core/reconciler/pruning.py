"""Objects that the folder no longer shows. Missing is not deleted: only a plain, lasting removal cancels anything."""

import posixpath

from msgspec.structs import replace

from orchestrator.core.admission.permissions import may_change
from orchestrator.core.admission.refusals import note_refused_file
from orchestrator.core.execution import stopping
from orchestrator.core.nodes import quarantine
from orchestrator.core.nodes.inventory import users_of_template
from orchestrator.core.reconciler.config_objects import declare_setting
from orchestrator.core.state.world import World
from orchestrator.model.diagnostics import has_errors
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame
from orchestrator.model.folder import CLUSTER_KEY, FolderView, ManifestFile, Step
from orchestrator.model.records.cluster import Declaration
from orchestrator.model.records.jobs import StopRequest
from orchestrator.model.states import ENDED, Reason, State

MASS_REMOVAL = 3
_WAIT_FOR_NEW_FILES = 15.0

_REMOVED = StopRequest(State.CANCELED, Reason.MANIFEST_REMOVED, "its manifest was removed")


def file_error_of(file: ManifestFile, key: str) -> str:
    """Returns why a file cannot be taken to mean that an object it held is gone, or an empty string."""
    errors = [diagnostic for diagnostic in file.diagnostics if diagnostic.severity == "error"]
    if errors:
        return str(errors[0])
    if file.blank:
        return f"{file.path} is empty"
    if file.may_be_base:
        return f"{file.path} now holds only a spec"
    return f"{file.path} now looks like another tool's YAML" if file.foreign or key in file.mentions else ""


def is_out_of_sight(view: FolderView, path: str) -> bool:
    """Says whether the path lies under a directory that is there but cannot be read."""
    while path not in view.directories and path.startswith(view.root + "/"):
        path = posixpath.dirname(path)
    return path in view.directories and not view.directories[path].readable


def prune(world: World, view: FolderView, absent: list[str], defined: set[str], confirm: bool) -> list[Step]:
    """Removes the objects that have been gone from the folder for long enough, and holds doubtful removals.

    `absent` are the objects in force that this pass could not apply, and `defined` are all that some valid file has.
    """
    world.folder.kept_templates.clear()
    if not absent:
        return []
    if confirm:
        world = world.because("prune --confirm")
    in_broken_files = {key: f for f in view.files.values() if has_errors(f.diagnostics) for key in f.mentions}
    occupied = {folder for path in view.files for folder in _folders_above(view, path)}
    gone: list[str] = []
    held: list[str] = []
    for key in absent:
        declaration = world.folder.declarations[key]
        file = view.files.get(declaration.file)
        if file and not file.settled:
            world.folder.missing_since.pop(key, None)
            continue
        file_error = file_error_of(file, key) if file else ""
        if file and file_error and declaration.kind == "Job":
            declaration = _note_invalid(world, view, declaration, file, file_error)
        if not file_error and file and not _may_remove(world, declaration, file.owner):
            file_error = f"{file.path} now belongs to {file.owner}, who may not remove it"
        if not file_error and key in defined:
            file_error = "it is defined more than once"
        if not file_error and key in in_broken_files:  # perhaps moved and broken in one go
            file_error = file_error_of(in_broken_files[key], key)
        why_kept = "" if file_error else _why_kept(world, declaration)
        if why_kept and declaration.kind == "JobTemplate":
            world.folder.kept_templates.add(declaration.name.lower())
        declaration = replace(declaration, is_kept_in_use=bool(why_kept))
        file_error = file_error or why_kept
        if file_error:
            updated = replace(declaration, file_error=file_error, removal_held="", needs_confirming=False)
        else:
            updated = _with_hold(view, replace(declaration, file_error=""), file, occupied)
            if key == CLUSTER_KEY and not updated.removal_held and world.cluster.guards_jobs:
                updated = replace(updated, removal_held="it sets filters or administrators", needs_confirming=True)
            (held if updated.removal_held else gone).append(key)
        if file_error or updated.removal_held:
            world.folder.missing_since.pop(key, None)
        _save_and_tell(world, key, updated)
    if confirm:
        return [step for key in gone + held if (step := remove(world, key))]

    now = world.now.monotonic
    # A new file that is still being written may be where they went.
    is_in_flux = any(not file.settled and file.path not in world.folder.files for file in view.files.values())
    delay = world.cluster.prune_delay + (_WAIT_FOR_NEW_FILES if is_in_flux else 0)
    due = [key for key in gone if world.folder.missing_since.setdefault(key, now) + delay <= now]
    if due:
        held += _hold_mass_removal(world, gone)
    steps = [remove(world, key) for key in due if not world.folder.declarations[key].removal_held]
    for declaration in (world.folder.declarations[key] for key in held):
        if _is_active(world, declaration):
            message = f"removal held, as {declaration.removal_held}; allow it with: orchestrator prune --confirm"
            steps.append(Step("hold", declaration.kind, declaration.name, message))
    return [step for step in steps if step]


def _note_invalid(
    world: World, view: FolderView, declaration: Declaration, file: ManifestFile, why: str
) -> Declaration:
    """Leaves an event on a job for each new way in which its file is invalid. Returns the declaration to save."""
    if (declaration.file_error, declaration.refused_contents) != (why, file.contents):
        record = world.newest_record(declaration.name)
        is_own_file = record is not None and record.source.belongs_to(file.owner)
        # The error may quote another job of the same file, which is not for this job's owner to see.
        message = why if is_own_file else f"its file, which belongs to {file.owner}, has a fault"
        cause = f"file {posixpath.relpath(file.path, view.root)}"
        note_refused_file(world.because(cause), declaration.name, file.owner, message)
    return replace(declaration, refused_contents=file.contents)


def _may_remove(world: World, declaration: Declaration, user: str) -> bool:
    is_job = declaration.kind == "Job"
    return may_change(world, world.newest_record(declaration.name), user) if is_job else world.is_admin(user)


def _why_kept(world: World, declaration: Declaration) -> str:
    """Returns why a template whose manifest is gone stays in force, or an empty string."""
    if declaration.kind == "NodeTemplate" and (users := users_of_template(world, declaration.name)):
        return f"it was removed, but stays in force while nodes use it: {', '.join(users[:5])}"
    if declaration.kind == "JobTemplate" and (users := _jobs_using(world, declaration.name)):
        return f"it was removed, but stays in force while jobs use it: {', '.join(users[:5])}"
    return ""


def _jobs_using(world: World, template: str) -> list[str]:
    jobs = (job for job in world.jobs.values() if job.spec.template == template.lower() and not job.has_ended)
    return [job.record.name for job in jobs]


def _folders_above(view: FolderView, path: str) -> list[str]:
    folders = []
    while path.startswith(view.root + "/"):
        folders.append(path := posixpath.dirname(path))
    return folders


def _with_hold(
    view: FolderView, declaration: Declaration, file: ManifestFile | None, occupied: set[str]
) -> Declaration:
    if declaration.needs_confirming:
        return declaration
    folder = posixpath.dirname(declaration.file)
    directory = view.directories.get(folder)
    if file is None and (directory is None or not directory.readable):
        return replace(declaration, removal_held=f"the folder {folder} is missing or unreadable")
    if directory and directory.identity != declaration.directory_identity and folder not in occupied:
        why = f"the folder {folder} was unmounted, or replaced by an empty one"
        return replace(declaration, removal_held=why, needs_confirming=True)
    return replace(declaration, removal_held="")


def _hold_mass_removal(world: World, gone: list[str]) -> list[str]:
    at_stake = [
        key
        for key in gone
        if world.folder.declarations[key].kind == "Job" and _is_active(world, world.folder.declarations[key])
    ]
    active = sum(not job.has_ended for job in world.jobs.values())
    if len(at_stake) < MASS_REMOVAL or 2 * len(at_stake) <= active:
        return []
    why = f"it would cancel {len(at_stake)} of the {active} active jobs"
    for key in gone:
        del world.folder.missing_since[key]
        _save_and_tell(world, key, replace(world.folder.declarations[key], removal_held=why, needs_confirming=True))
    return gone


def _is_active(world: World, declaration: Declaration) -> bool:
    record = world.newest_record(declaration.name)
    return declaration.kind != "Job" or (record is not None and record.state not in ENDED)


def _save_and_tell(world: World, key: str, declaration: Declaration) -> None:
    if declaration.removal_held and not world.folder.declarations[key].removal_held and _is_active(world, declaration):
        message = f"its manifest is gone, but {declaration.removal_held}; to go ahead: orchestrator prune --confirm"
        world.note_about(declaration.kind, declaration.name, EventReason.REMOVAL_HELD, message)
    world.folder.set_declaration(key, declaration)


def remove(world: World, key: str) -> Step | None:
    """Takes an object that the folder no longer defines out of force."""
    declaration = world.folder.remove_declaration(key)
    if declaration.kind != "Job":
        return declare_setting(world, key, None)
    record = world.newest_record(declaration.name)
    if record is None or record.source.file != declaration.file:  # `run` has since taken it from another file
        return None
    with Blame("Job", record.id):
        was_active = _cancel_removed(world, record.id, declaration.file)
    return Step("cancel", "Job", declaration.name, "its manifest was removed") if was_active else None


def _cancel_removed(world: World, job_id: int, file: str) -> bool:
    """Returns whether the job had work to cancel."""
    if quarantined := world.quarantined.get(job_id):
        quarantined.admission.set_manifest_removed(True)
        if quarantined.record.state in ENDED or quarantined.saved.cancel:
            return False
        quarantine.cancel(world, quarantined, _REMOVED)
        return True
    job = world.job_by_id(job_id)
    assert job
    job.admission.set_manifest_removed(True)
    world.note(job, EventReason.MANIFEST_REMOVED, f"{file} no longer defines it")
    if job.record.stop_request or not job.has_work:
        return False
    stopping.stop_job(world, job, _REMOVED)
    return True
