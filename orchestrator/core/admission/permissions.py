"""Who may do what. Whoever can write a manifest can run commands, so ownership is the boundary."""

from msgspec.structs import replace

from orchestrator.core.admission.effective_spec import source_for
from orchestrator.core.state.world import World
from orchestrator.model.diagnostics import Diagnostic
from orchestrator.model.errors import NotPermitted, UserError
from orchestrator.model.faults import Blame
from orchestrator.model.folder import FolderView, Manifest, ManifestFile
from orchestrator.model.records.jobs import JobRecord, not_yours
from orchestrator.model.spec.specs import SHEETS, Document


def may_change(world: World, record: JobRecord | None, user: str) -> bool:
    return record is None or record.source.belongs_to(user) or world.is_admin(user)


def require_own(world: World, record: JobRecord | None, user: str, verb: str = "change") -> None:
    if record and not may_change(world, record, user):
        raise not_yours(record, verb)


def require_admin(world: World, user: str, what: str) -> None:
    if not world.is_admin(user):
        raise NotPermitted(
            f"only an administrator may {what}, and {user} is not one", "ask root, or one of the Cluster's admins"
        )


def check_submitted(world: World, document: Document, user: str, has_base: bool = False) -> None:
    """Raises UserError unless the user may submit this manifest."""
    if world.is_admin(user):
        check_sheet_reader(world, document, user, has_base)
    elif document["kind"] != "Job":
        require_admin(world, user, f"define a {document['kind']}")
    elif (owner := document["spec"].get("owner", user)) != user:
        require_admin(world, user, f"run a job as {owner}")
    elif name := document["metadata"].get("name"):
        record = world.newest_record(name)
        require_own(world, record, user, "replace")
        # With no owner named, the job could fall back to whoever submitted it, and run this user's words as them.
        if record and record.source.submitter not in ("", user) and "owner" not in document["spec"]:
            raise UserError(f"{name} was submitted by {record.source.submitter}", f"to replace it, set owner: {user}")


def check_sheet_reader(world: World, document: Document, user: str, has_base: bool) -> None:
    """Raises UserError if a job's sheets or bases would be read with the rights of someone other than its owner.

    A job keeps its owner when an administrator edits it, and that owner must not see files through the administrator.
    """
    if (has_base or SHEETS in document.get("spec", {})) and "owner" not in document["spec"]:
        job = world.newest_run(document["metadata"].get("name", ""))
        account = source_for(job, document).owner if job else user
        if account != user and not world.is_admin(account):
            file = "base" if has_base else "sheet"
            message = f"the job belongs to {account}, but its {file} would be read with the rights of {user}"
            raise UserError(message, f"add owner: {account}")


def permitted_view(world: World, view: FolderView) -> FolderView:
    """Returns the view of the folder, with each file refused whole that oversteps its owner's rights."""
    admins = {owner for owner in {file.owner for file in view.files.values()} if world.is_admin(owner)}
    others = {}
    for path, file in view.files.items():
        if file.owner not in admins:
            with Blame("File", path):
                others[path] = _permitted(world, file)
    return replace(view, files=view.files | others) if others else view


def _permitted(world: World, file: ManifestFile) -> ManifestFile:
    errors = []
    for manifest in file.manifests:
        if _is_applied_job(world, file, manifest):
            continue
        try:
            check_submitted(world, manifest.document, file.owner)
        except UserError as error:
            at = file.path, manifest.line, manifest.column
            errors.append(Diagnostic(*at, "error", "not-permitted", error.message, error.remedy))
    # A file's mentions count only for its owner's jobs. Otherwise a broken file could hold up admission, or keep
    # another user's job from being pruned.
    names = (key.removeprefix("Job/") for key in file.mentions if key.startswith("Job/"))
    mentions = frozenset(f"Job/{name}" for name in names if may_change(world, world.newest_record(name), file.owner))
    if errors:
        return replace(file, manifests=[], diagnostics=file.diagnostics + errors, mentions=mentions)
    return replace(file, mentions=mentions) if file.mentions else file


def _is_applied_job(world: World, file: ManifestFile, manifest: Manifest) -> bool:
    """Says whether a job is in force as this manifest has it, from the same file with the same owner."""
    declaration = world.folder.declarations.get(manifest.key)
    if manifest.kind != "Job" or declaration is None or declaration.file != file.path or declaration.file_error:
        return False
    known_file = world.folder.files.get(file.path)
    has_same_owner = known_file is not None and known_file.owner == file.owner
    return has_same_owner and world.folder.applied_digests.get(manifest.key) == manifest.digest
