"""Reads the manifests that a command line names."""

import os
import posixpath
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.cli import client
from orchestrator.cli.options import open_reader
from orchestrator.cli.output import print_diagnostics
from orchestrator.cli.server_state import ServerState
from orchestrator.manifest.discovery import list_folder
from orchestrator.manifest.notify_checks import rules_spec_of
from orchestrator.manifest.reading import NO_OPTIONS, ReadOptions, read_stream, unreadable_file, unusable_file
from orchestrator.manifest.settings import Setting
from orchestrator.manifest.together import check_together, with_used_bases_cleared
from orchestrator.model.diagnostics import Diagnostic, has_errors
from orchestrator.model.errors import UserError
from orchestrator.model.folder import ManifestFile, object_key
from orchestrator.model.protocol.commands import SubmittedManifest
from orchestrator.model.spec.specs import Document
from orchestrator.model.values import pluralize
from orchestrator.store.reader import Reader
from orchestrator.transport.manifest_files import read_manifest_file, sources_in
from orchestrator.transport.places import path_on_cluster

STANDARD_INPUT = "<stdin>"

_FILES_FOR_A_CORE = 200  # fewer are not worth another process


class Loaded(Struct, frozen=True):
    files: list[ManifestFile]
    diagnostics: list[Diagnostic]
    named_folders: dict[str, str]  # by a file's absolute path: the folder that was named, or else its own


def load(
    paths: Sequence[str],
    state_dir: Path,
    state: Reader | None = None,
    options: ReadOptions = NO_OPTIONS,
    accepts_bases: bool = False,
    with_blobs: bool = False,  # notes the ids that git would give to the files
) -> Loaded:
    """Reads and checks files and folders. Finding no manifest is an error, unless a base is found and accepted."""
    found: dict[str, ManifestFile] = {}  # by absolute path, so that a file named twice is read once
    named_folders: dict[str, str] = {}
    read = partial(_read_file, options=options, with_blobs=with_blobs)
    for path in paths:
        is_folder = os.path.isdir(path)
        for file in _read_folder(path, state_dir, read) if is_folder else [read(path)]:
            found.setdefault(absolute := os.path.abspath(file.path), file)
            named_folders.setdefault(absolute, os.path.abspath(path) if is_folder else os.path.dirname(absolute))
    files = list(with_used_bases_cleared(found).values())
    server = client.server_status(state_dir) if state else None
    known = {object_key("Node", server.host if server else socket.gethostname())}
    if state:
        known |= {*state.config_objects(), *(object_key("Job", name) for name in state.job_names())}
    cluster = state.header().cluster if state else _cluster_if_needed(files, state_dir)
    diagnostics = check_together(files, known, cluster)
    has_base = accepts_bases and any(file.may_be_base for file in files)
    if not (has_errors(diagnostics) or has_base or any(file.manifests for file in files)):
        remedy = "manifests are *.yaml or *.yml files; `orchestrator init` writes one"
        where = STANDARD_INPUT if paths[0] == "-" else paths[0]
        diagnostics += unusable_file(where, "no-manifest", "no manifest was found", remedy).diagnostics
    return Loaded(files, diagnostics, named_folders)


def load_for_submission(
    paths: Sequence[str], state_dir: Path, settings: Sequence[Setting] = (), job_folder: str | None = None
) -> list[SubmittedManifest]:
    """Prints the diagnostics, and refuses everything if any is an error.

    `job_folder` is the path on the cluster of the folders that are named, and of those that hold the named files.
    """
    # Otherwise these files need not be those of the checkout in which the job runs.
    runs_here = job_folder is None and not isinstance(state_dir, ServerState)
    loaded = load(paths, state_dir, open_reader(state_dir), ReadOptions(settings), with_blobs=runs_here)
    print_diagnostics(loaded.diagnostics)
    if errors := sum(diagnostic.severity == "error" for diagnostic in loaded.diagnostics):
        raise UserError(f"{pluralize(errors, 'error')} in the manifests; nothing was done")
    manifests = []
    commits: dict[str, str | None] = {}
    for file in loaded.files:
        is_stream = file.path == STANDARD_INPUT or not os.path.isfile(file.path)
        path = None if is_stream else _path_there(file.path, loaded, job_folder)
        folder = posixpath.dirname(path) if path else job_folder or path_on_cluster(".")
        if folder not in commits:
            commits[folder] = _commit_of(folder) if runs_here else None
        for manifest in file.manifests:
            has_settings = bool(settings) and manifest.kind == "Job"
            blobs = {} if is_stream or has_settings else manifest.blobs
            submitted = SubmittedManifest(manifest.document, folder, path, commits[folder], blobs)
            manifests.append(replace(submitted, has_base=bool(manifest.bases), has_settings=has_settings))
    return manifests


def _path_there(path: str, loaded: Loaded, job_folder: str | None) -> str:
    """Returns the path that a manifest's file has, or would have, on the cluster."""
    absolute = os.path.abspath(path)
    if job_folder is None:
        return posixpath.join(path_on_cluster(os.path.dirname(absolute)), os.path.basename(absolute))
    return posixpath.join(job_folder, *Path(absolute).relative_to(loaded.named_folders[absolute]).parts)


def _commit_of(folder: str) -> str | None:
    from orchestrator.host import git

    return git.current_commit(folder)


def _read_folder(folder: str, state_dir: Path, read: Callable[[str], ManifestFile]) -> list[ManifestFile]:
    listing = list_folder(folder, os.path.realpath(state_dir))
    start = "" if folder == "." else folder
    files = [unreadable_file(os.path.join(folder, path), error) for path, error in listing.directories.items() if error]
    paths = [os.path.join(start, path) for path in listing.files]
    if len(paths) < 2 * _FILES_FOR_A_CORE or sys.platform != "linux":
        return files + [read(path) for path in paths]
    from orchestrator.host.parallel import map_on_all_cores

    return files + map_on_all_cores(read, paths, _FILES_FOR_A_CORE)


def _read_file(path: str, options: ReadOptions, with_blobs: bool) -> ManifestFile:
    if path == "-":
        return read_stream(STANDARD_INPUT, sys.stdin.buffer, sources_in(""), options)
    if not with_blobs:
        return read_manifest_file(path, options)
    from orchestrator.controller.folder.blobs import read_with_blobs

    sources = sources_in(os.path.dirname(path))
    try:
        with open(path, "rb") as stream:
            return read_with_blobs(path, path, stream, sources, sources.match, options)
    except OSError as error:
        return unreadable_file(path, error)


def _cluster_if_needed(files: list[ManifestFile], state_dir: Path) -> Document | None:
    """Returns the Cluster in force, if a manifest names a channel and there is a state to read it from."""
    if any(rules_spec_of(manifest).get("notify") for file in files for manifest in file.manifests):
        with suppress(UserError):
            return open_reader(state_dir).header().cluster
    return None
