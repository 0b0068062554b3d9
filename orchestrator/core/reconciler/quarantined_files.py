"""Keeps quarantined files out of a pass over the folder. Each counts as invalid until it changes."""

from msgspec.structs import replace

from orchestrator.core.state.world import World
from orchestrator.model.diagnostics import Diagnostic
from orchestrator.model.faults import REPORT_IT
from orchestrator.model.folder import FolderView, ManifestFile

CODE = "InternalError"


def without_quarantined(world: World, view: FolderView) -> FolderView:
    """Returns the view with an error in place of each such file's manifests, and releases those that have changed."""
    refused = {}
    for path, (at_fault, cause) in list(world.quarantines.files.items()):
        file = view.files.get(path)
        if file == at_fault:
            refused[path] = _refused(at_fault, cause)
        elif file is None or file.settled:
            world.quarantines.remove_file(path)
    return replace(view, files=view.files | refused) if refused else view


def why_folder_waits(world: World, view: FolderView) -> str:
    """Returns a notice if this very view is quarantined as a whole, and otherwise releases the folder."""
    if world.quarantines.folder and world.quarantines.folder.view == view:
        cause = world.quarantines.folder.cause
        return f"the folder is not applied until it changes or the controller restarts, after an InternalError: {cause}"
    world.quarantines.remove_folder()
    return ""


def _refused(file: ManifestFile, cause: str) -> ManifestFile:
    message = f"the file is quarantined, as applying it raised {cause}"
    remedy = f"it is tried again when you edit it, requeue its job or restart the controller; {REPORT_IT}"
    diagnostics = [*file.diagnostics, Diagnostic(file.path, 1, 1, "error", CODE, message, remedy)]
    mentions = file.mentions.union(manifest.key for manifest in file.manifests)
    return replace(file, manifests=[], diagnostics=diagnostics, mentions=mentions)
