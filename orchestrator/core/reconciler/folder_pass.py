"""One pass: compares the folder with the state, and acts on the difference. `plan` makes the same pass unsaved."""

import posixpath
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.core.admission import job_runs, permissions, refusals, submission_filters
from orchestrator.core.admission.submission_filters import Undecided
from orchestrator.core.nodes import releasing
from orchestrator.core.reconciler import quarantined_files
from orchestrator.core.reconciler.config_objects import declare_setting
from orchestrator.core.reconciler.pruning import file_error_of, is_out_of_sight, prune
from orchestrator.core.state.pending_filters import FOLDER
from orchestrator.core.state.quarantined import QuarantinedJob
from orchestrator.core.state.world import World
from orchestrator.model.diagnostics import Diagnostic, has_errors
from orchestrator.model.errors import UserError
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame, is_refusal
from orchestrator.model.folder import (
    CLUSTER_KEY,
    KINDS_IN_ORDER,
    FolderView,
    Manifest,
    ManifestFile,
    Step,
    duplicate_object,
    object_key,
)
from orchestrator.model.records.cluster import Declaration, FileRecord
from orchestrator.model.records.jobs import Origin, Source
from orchestrator.model.spec.notifications import check_rules
from orchestrator.model.spec.policy import DEFAULT_TEMPLATE


class _Definition(NamedTuple):
    file: ManifestFile
    manifest: Manifest


_Problems = defaultdict[str, list[Diagnostic]]

# Each applies to jobs that do not name it, so its absence would let them past its filters and limits.
_GATEKEEPERS = {
    CLUSTER_KEY: "the Cluster manifest",
    object_key("JobTemplate", DEFAULT_TEMPLATE): f'the JobTemplate "{DEFAULT_TEMPLATE}"',
}


def reconcile(world: World, view: FolderView, confirm: bool = False) -> list[Step]:
    if notice := quarantined_files.why_folder_waits(world, view):
        set_folder_status(world, notice)
        return []
    view = permissions.permitted_view(world, quarantined_files.without_quarantined(world, view))
    problems = defaultdict[str, list[Diagnostic]](list)
    for diagnostic in view.diagnostics:
        problems[diagnostic.file].append(diagnostic)
    definitions: defaultdict[str, list[_Definition]] = defaultdict(list)
    for file in view.files.values():
        for manifest in file.manifests:
            definitions[manifest.key].append(_Definition(file, manifest))
    chosen = {key: one for key, found in definitions.items() if (one := _choose(world, view, key, found, problems))}

    for key in chosen:
        world.folder.missing_since.pop(key, None)
    in_order = sorted(chosen.values(), key=lambda definition: KINDS_IN_ORDER.index(definition.manifest.kind))
    steps = [_apply(world, view, *one, problems) for one in in_order if one.manifest.kind != "Job"]
    for key in [key for key in (CLUSTER_KEY, *world.config_objects) if key not in world.folder.declarations]:
        steps.append(declare_setting(world, key, None))  # what `run` brought gives way to the folder
    if (why_blocked := _why_blocked(world, view, definitions)) != world.folder.admission_blocked:
        world.folder.admission_blocked = why_blocked
        world.request_review_of_all()
    set_folder_status(world, world.folder.admission_blocked or _folder_health_error(view))
    if not world.folder.admission_blocked:
        steps += [_apply(world, view, *one, problems) for one in in_order if one.manifest.kind == "Job"]
    applied = world.folder.applied_digests
    unapplied = [m.name for key, (_, m) in chosen.items() if m.kind == "Job" and applied.get(key) != m.digest]
    submission_filters.forget(world, FOLDER, keep=() if world.folder.admission_blocked else unapplied)
    steps += prune(
        world, view, [key for key in world.folder.declarations if key not in chosen], set(definitions), confirm
    )
    _record_files(world, view, problems)
    world.folder.has_been_seen = True
    return [step for step in steps if step]


def set_folder_status(world: World, notice: str) -> None:
    """Says what keeps the folder as a whole from being applied."""
    if notice != world.header.folder_status:
        world.header_state.set_folder_status(notice)
        world.note_about(
            "Folder",
            world.header.folder or "",
            EventReason.WAITING if notice else EventReason.READY,
            notice or "is in use",
        )


def _why_blocked(world: World, view: FolderView, defined: Collection[str]) -> str:
    for key, subject in _GATEKEEPERS.items():
        is_in_force = world.header.cluster is not None if key == CLUSTER_KEY else key in world.config_objects
        broken = (file for file in view.files.values() if key in file.mentions and has_errors(file.diagnostics))
        if not is_in_force and (key in defined or any(broken)):
            return f"no job is admitted while {subject} is invalid and none has been accepted"
    return ""


def _folder_health_error(view: FolderView) -> str:
    unreadable = [path for path, directory in view.directories.items() if not directory.readable]
    if view.root not in view.directories:
        return f"{view.root} is missing; jobs stay as they are"
    return f"{unreadable[0]} cannot be read; its jobs stay as they are" if unreadable else ""


def _choose(
    world: World, view: FolderView, key: str, found: list[_Definition], problems: _Problems
) -> _Definition | None:
    """Chooses which definition of an object to act on.

    Of several, the one in force stays. If none is in force, none is chosen, since a guess could run the wrong one.
    """
    declaration = world.folder.declarations.get(key)
    in_force = [entry for entry in found if declaration and entry.file.path == declaration.file]
    if declaration and not in_force:
        old = view.files.get(declaration.file)
        if old and not old.settled:
            return None
        if (old and file_error_of(old, key)) or is_out_of_sight(view, declaration.file):
            for file, manifest in found:
                problems[file.path].append(duplicate_object(manifest, file.path, declaration.file, None))
            return None
    if len(found) == 1:
        return found[0]
    winner = in_force[0] if len(in_force) == 1 else None
    for entry in found:
        if entry is not winner:
            other = winner or next(other for other in found if other is not entry)
            duplicate = duplicate_object(entry.manifest, entry.file.path, other.file.path, other.manifest.line)
            problems[entry.file.path].append(duplicate)
    return winner


def _apply(world: World, view: FolderView, file: ManifestFile, manifest: Manifest, problems: _Problems) -> Step | None:
    with Blame("File", file.path):
        if manifest.kind == "Job" and (job := world.find_quarantined(manifest.name)):
            if manifest.digest in (
                world.archive.digest(job.record.id),
                world.quarantines.edits_tried.get(job.record.id),
            ):
                _report_quarantine(file, manifest, job, problems)
                _save_declaration(world, view, file, manifest)
                return None
            world.quarantines.note_edit_tried(job.record.id, manifest.digest)
            world.folder.files_applied[file.path] = None
            releasing.release_job(world, job)
        step = _declare(world, view, file, manifest, problems)
    if step:
        world.folder.files_applied[file.path] = None
    return step


def _report_quarantine(file: ManifestFile, manifest: Manifest, job: QuarantinedJob, problems: _Problems) -> None:
    at = file.path, manifest.line, manifest.column
    message = f"the job {manifest.name} {job.saved.message}"
    problems[file.path].append(Diagnostic(*at, "error", quarantined_files.CODE, message, job.saved.remedy))


def _save_declaration(world: World, view: FolderView, file: ManifestFile, manifest: Manifest) -> None:
    directory = view.directories[file.path.rpartition("/")[0] or "/"]
    world.folder.set_declaration(manifest.key, Declaration(manifest.kind, manifest.name, file.path, directory.identity))


def _declare(
    world: World, view: FolderView, file: ManifestFile, manifest: Manifest, problems: _Problems
) -> Step | None:
    key = manifest.key
    step = None
    folder = file.path.rpartition("/")[0] or "/"
    known = world.folder.declarations.get(key)
    is_applied = world.folder.applied_digests.get(key) == manifest.digest
    is_same_text = world.folder.applied_blobs.get(key) == manifest.blobs  # a new comment makes a job dirty too
    if not is_applied or not is_same_text or known is None or known.file != file.path:
        world = world.because(f"file {file.path.removeprefix(view.root).lstrip('/')}")  # relpath is slow
        if manifest.kind != "Job":
            step = declare_setting(world, key, manifest.document, folder)
        else:
            source = Source(Origin.FOLDER, file.owner, folder, file.path, view.commit, blobs=manifest.blobs)
            try:
                permissions.check_sheet_reader(world, manifest.document, file.owner, bool(manifest.bases))
                if not (known and _is_as_it_ended(world, manifest, source, known)):
                    _, step = job_runs.declare_job(world, manifest.document, source, FOLDER)
            except Undecided:
                world.folder.applied_digests.pop(key, None)
                if known:
                    world.folder.set_declaration(key, replace(known, file_error="", removal_held=""))
                return Step("filter", "Job", manifest.name, "its edit waits for a submission filter")
            except UserError as error:
                if not is_refusal(error):
                    raise
                submission_filters.end_pause(world, manifest.name)
                world.folder.applied_digests.pop(key, None)
                at = manifest.place_of(error.spec_field, file.path)
                diagnostic = Diagnostic(*at, "error", "refused", error.message, error.remedy)
                problems[file.path].append(diagnostic)
                _note_refusal(world, file, manifest, diagnostic)
                return None
        world.folder.applied_digests[key] = manifest.digest
        world.folder.applied_blobs[key] = manifest.blobs
    if manifest.kind == "JobTemplate":
        _check_default_rules(world, file, manifest, problems)
    _save_declaration(world, view, file, manifest)
    return step


def _is_as_it_ended(world: World, manifest: Manifest, source: Source, known: Declaration) -> bool:
    """Says whether a job that is no longer in memory has just this manifest, from the same bytes of the same file.

    After a restart that is true of most of a folder, and finding it out costs much less than loading each job.
    """
    if known.file_error or world.job_table.runs_of(manifest.name):
        return False
    record = world.newest_record(manifest.name)
    if record is None or record.manifest_removed:
        return False
    stored = record.source
    is_same_file = (stored.origin, stored.file, stored.blobs) == (source.origin, source.file, source.blobs)
    return is_same_file and world.archive.is_declared_as(record.id, manifest.digest)


def _check_default_rules(world: World, file: ManifestFile, manifest: Manifest, problems: _Problems) -> None:
    """Reports a template's unknown channel. The template is in force all the same, since it may hold constraints."""
    try:
        check_rules(manifest.document.get("spec", {}).get("defaults", {}), world.cluster.notifications.channels)
    except UserError as error:
        at = file.path, manifest.line, manifest.column
        problems[file.path].append(Diagnostic(*at, "error", "unknown-channel", error.message, error.remedy))


def _note_refusal(world: World, file: ManifestFile, manifest: Manifest, diagnostic: Diagnostic) -> None:
    """Records why a job's manifest was refused. It leaves one event, however many passes meet the same manifest."""
    if known := world.folder.declarations.get(manifest.key):
        is_news = (known.file_error, known.refused_contents) != (diagnostic.message, manifest.digest)
        refused = replace(known, file_error=diagnostic.message, removal_held="", refused_contents=manifest.digest)
        world.folder.set_declaration(manifest.key, refused)
    else:
        recorded = world.folder.files.get(file.path)
        is_news = recorded is None or diagnostic not in recorded.diagnostics
    if is_news:
        refusals.note_refused_file(world, manifest.name, file.owner, diagnostic.message)


def _record_files(world: World, view: FolderView, problems: _Problems) -> None:
    objects: defaultdict[str, list[Declaration]] = defaultdict(list)
    for declaration in world.folder.declarations.values():
        objects[declaration.file].append(declaration)
    for path in [*view.files, *sorted(objects.keys() - view.files.keys())]:
        file = view.files.get(path)
        old = world.folder.files.get(path)
        if file and not file.settled:
            continue
        diagnostics = _diagnostics(path, file, objects[path]) + problems[path]
        owner = file.owner if file else old.owner if old else ""
        names = [f"{entry.kind}/{entry.name}" for entry in objects[path]]
        record = FileRecord(path, names, diagnostics, owner, is_base=bool(file and file.is_base))
        if record == old:
            continue
        world.folder.set_file(record)
        name = posixpath.relpath(path, view.root)
        news = [entry for entry in diagnostics if file and (old is None or entry not in old.diagnostics)]
        for entry in news[:10]:
            reason = EventReason.INVALID if entry.severity == "error" else EventReason.WARNING
            place = f"line {entry.line}"
            if entry.file != path:
                place += f" of {posixpath.relpath(entry.file, view.root)}"
            world.note_about("File", name, reason, f"{place}: {entry.message} [{entry.code}]")
        if old and has_errors(old.diagnostics) and file and not has_errors(diagnostics):
            world.note_about("File", name, EventReason.VALID, "is valid again")
    for path in sorted(world.folder.files.keys() - view.files.keys() - objects.keys()):
        world.folder.remove_file(path)


def _diagnostics(path: str, file: ManifestFile | None, declarations: list[Declaration]) -> list[Diagnostic]:
    if file is None:
        why = declarations[0].file_error or declarations[0].removal_held
        remedy = "bring it back" + (", or run: orchestrator prune --confirm" if declarations[0].removal_held else "")
        return [Diagnostic(path, 1, 1, "warning", "missing-file", why or "the file is gone", remedy)]
    if any(declaration.file_error for declaration in declarations):
        # Harmless in another file, these are faults in one whose objects are in force.
        is_fault = ("empty-file", "foreign-yaml", "unused-base")
        return [replace(entry, severity="error") if entry.code in is_fault else entry for entry in file.diagnostics]
    return file.diagnostics
