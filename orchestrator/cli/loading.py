"""Reads the manifests that a command line names."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from orchestrator.cli.options import open_reader
from orchestrator.cli.output import print_diagnostics
from orchestrator.controller.folder.blobs import read_with_blobs
from orchestrator.host import git, hardware, users
from orchestrator.host.files import read_as
from orchestrator.host.globbing import match_as
from orchestrator.manifest.discovery import list_folder
from orchestrator.manifest.notify_checks import rules_spec_of
from orchestrator.manifest.reading import NO_OPTIONS, ReadOptions, read_stream, unreadable_file, unusable_file
from orchestrator.manifest.settings import Setting
from orchestrator.manifest.sheet_sources import GlobResult, SheetSources
from orchestrator.manifest.sheets import MAX_SHEET_SIZE
from orchestrator.manifest.together import check_together, with_used_bases_cleared
from orchestrator.model.diagnostics import Diagnostic, has_errors
from orchestrator.model.errors import UserError
from orchestrator.model.folder import ManifestFile, object_key
from orchestrator.model.protocol.commands import SubmittedManifest
from orchestrator.model.spec.specs import Document
from orchestrator.model.values import pluralize
from orchestrator.store.reader import Reader

STANDARD_INPUT = "<stdin>"


@dataclass(frozen=True)
class Loaded:
    files: list[ManifestFile]
    diagnostics: list[Diagnostic]


def load(
    paths: Sequence[str],
    state_dir: Path,
    state: Reader | None = None,
    options: ReadOptions = NO_OPTIONS,
    accepts_bases: bool = False,
) -> Loaded:
    """Reads and checks files and folders. Finding no manifest is an error, unless a base is found and accepted."""
    found: dict[str, ManifestFile] = {}  # by absolute path, so that a file named twice is read once
    for path in paths:
        at_path = _read_folder(path, state_dir, options) if os.path.isdir(path) else [_read_file(path, options)]
        for file in at_path:
            found.setdefault(os.path.abspath(file.path), file)
    files = list(with_used_bases_cleared(found).values())
    known = {object_key("Node", hardware.host_name())}
    if state:
        known |= {*state.config_objects(), *(object_key("Job", name) for name in state.job_names())}
    cluster = state.header().cluster if state else _cluster_if_needed(files, state_dir)
    diagnostics = check_together(files, known, cluster)
    has_base = accepts_bases and any(file.may_be_base for file in files)
    if not (has_errors(diagnostics) or has_base or any(file.manifests for file in files)):
        remedy = "manifests are *.yaml or *.yml files; `orchestrator init` writes one"
        where = STANDARD_INPUT if paths[0] == "-" else paths[0]
        diagnostics += unusable_file(where, "no-manifest", "no manifest was found", remedy).diagnostics
    return Loaded(files, diagnostics)


def load_offers(paths: Sequence[str], state_dir: Path, settings: Sequence[Setting] = ()) -> list[SubmittedManifest]:
    """Prints the diagnostics, and refuses everything if any is an error."""
    loaded = load(paths, state_dir, open_reader(state_dir), ReadOptions(settings))
    print_diagnostics(loaded.diagnostics)
    if errors := sum(diagnostic.severity == "error" for diagnostic in loaded.diagnostics):
        raise UserError(f"{pluralize(errors, 'error')} in the manifests; nothing was done")
    offers = []
    commits: dict[str, str | None] = {}
    for file in loaded.files:
        is_stream = file.path == STANDARD_INPUT or not os.path.isfile(file.path)
        path = None if is_stream else os.path.abspath(file.path)
        folder = os.path.dirname(path) if path else os.getcwd()
        if folder not in commits:
            commits[folder] = git.current_commit(folder)
        for manifest in file.manifests:
            has_settings = bool(settings) and manifest.kind == "Job"
            blobs = {} if is_stream or has_settings else manifest.blobs
            offer = SubmittedManifest(manifest.document, folder, path, commits[folder], blobs)
            offers.append(replace(offer, has_base=bool(manifest.bases), has_settings=has_settings))
    return offers


def _read_folder(folder: str, state_dir: Path, options: ReadOptions) -> list[ManifestFile]:
    listing = list_folder(folder, os.path.realpath(state_dir))
    start = "" if folder == "." else folder
    files = [unreadable_file(os.path.join(folder, path), error) for path, error in listing.directories.items() if error]
    return files + [_read_file(os.path.join(start, path), options) for path in listing.files]


def _read_file(path: str, options: ReadOptions) -> ManifestFile:
    if path == "-":
        sources = SheetSources(partial(_read_sheet, ""), partial(_match, ""))
        return read_stream(STANDARD_INPUT, sys.stdin.buffer, sources, options)
    try:
        with open(path, "rb") as stream:
            folder = os.path.dirname(path)
            return read_with_blobs(path, path, stream, partial(_read_sheet, folder), partial(_match, folder), options)
    except OSError as error:
        return unreadable_file(path, error)


def _read_sheet(folder: str, name: str, owner: str | None) -> bytes:
    return read_as(_account_of(owner), os.path.join(folder, name), MAX_SHEET_SIZE + 1)


def _match(folder: str, pattern: str, owner: str | None) -> GlobResult:
    return GlobResult(sorted(match_as(_account_of(owner), folder, pattern).files))


def _account_of(owner: str | None) -> str | None:
    """Returns whose rights to read with. A machine that only checks manifests need not have their owners' accounts."""
    return owner if owner and users.has_account(owner) else None


def _cluster_if_needed(files: list[ManifestFile], state_dir: Path) -> Document | None:
    """Returns the Cluster in force, if a manifest names a channel and there is a state to read it from."""
    if any(rules_spec_of(manifest).get("notify") for file in files for manifest in file.manifests):
        with suppress(UserError):
            return open_reader(state_dir).header().cluster
    return None
