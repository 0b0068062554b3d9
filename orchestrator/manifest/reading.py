"""One file's bytes to valid manifests and diagnostics. `validate`, `plan`, `run` and `serve` all come through here."""

import re
from collections import abc
from typing import IO, BinaryIO, NamedTuple

from msgspec.structs import replace

from orchestrator.manifest.bases import BaseCheck, Bases, is_only_a_spec
from orchestrator.manifest.findings import START, Findings
from orchestrator.manifest.item_masks import add_item_masks
from orchestrator.manifest.job_checks import check_job
from orchestrator.manifest.notify_checks import check_channels, check_deadline
from orchestrator.manifest.policy_checks import check_availability, check_template
from orchestrator.manifest.provision_checks import check_provision, type_options
from orchestrator.manifest.schema import kinds, load_schema, to_data
from orchestrator.manifest.schema_errors import check_schema
from orchestrator.manifest.settings import Setting, check_new_variables, with_settings
from orchestrator.manifest.sweep_checks import SheetSource, no_sheets
from orchestrator.manifest.yaml_tree import MAX_FILE_SIZE, Mapping, Node, Scalar, Sequence, locate, read_documents
from orchestrator.model.diagnostics import Diagnostic, has_errors
from orchestrator.model.errors import describe_exception, suggest
from orchestrator.model.folder import CLUSTER_KEY, Manifest, ManifestFile, Place, object_key
from orchestrator.model.spec.specs import API_VERSION, digest


class ReadOptions(NamedTuple):
    settings: abc.Sequence[Setting] = ()  # for every job in the file
    check_base: BaseCheck | None = None


NO_OPTIONS = ReadOptions()
_USUAL_SIZE = 2**15


def read_within_limit(stream: IO[bytes]) -> bytes:
    """Reads a manifest file to its end, or to one byte past the largest size that is allowed."""
    data = stream.read(_USUAL_SIZE)  # a read allocates all that it may return, which is slow for the whole limit
    if len(data) == _USUAL_SIZE:
        data += stream.read(MAX_FILE_SIZE + 1 - _USUAL_SIZE)
    return data


def read_stream(path: str, stream: BinaryIO, sheets: SheetSource, options: ReadOptions = NO_OPTIONS) -> ManifestFile:
    """Reads a file's manifests. An unexpected exception is an error in this file alone, so others are still read."""
    data = read_within_limit(stream)
    try:
        return read_manifests(path, data, sheets, options)
    except Exception as error:
        message = f"reading the file raised {describe_exception(error)}"
        remedy = "this is a fault in orchestrator, so please report it with the file"
        return replace(unusable_file(path, "InternalError", message, remedy), mentions=_mentions(Findings(path, data)))


def read_manifests(
    path: str, data: bytes, sheets: SheetSource = no_sheets, options: ReadOptions = NO_OPTIONS
) -> ManifestFile:
    if len(data) > MAX_FILE_SIZE:
        remedy = "split it; or, if it is not a manifest, list it in .orchestratorignore"
        return unusable_file(path, "limit", f"the file is larger than {MAX_FILE_SIZE // 2**20} MiB", remedy)
    findings = Findings(path, data)
    bases = Bases(findings, sheets, options.check_base)
    manifests = []
    ours = foreign = 0
    earlier = 0
    nameless = None
    for root in read_documents(findings):
        is_first = not (ours or foreign)
        nameless = root if is_first and _may_be_base(root) else None
        if _is_foreign(root):
            foreign += 1
            # Tags and repeated keys are that tool's business.
            while len(findings.found) > earlier:
                findings.found.popitem()
            remedy = f"a manifest has apiVersion: {API_VERSION}; list other files in .orchestratorignore"
            findings.warning(root.at, "foreign-yaml", "skipped, as this looks like another tool's YAML", remedy)
        else:
            ours += 1
            assert isinstance(root, Mapping)
            if manifest := _read_manifest(root, findings, sheets, bases, options.settings):
                manifests.append(manifest)
        earlier = len(findings.found)
    may_be_base = nameless is not None and len(findings.found) == earlier  # or a later document does not parse
    if may_be_base and isinstance(nameless, Mapping) and is_only_a_spec(nameless):
        return _unused_base(path, data, nameless)
    is_blank = not (ours or foreign or findings.found or "".join(findings.lines).strip())
    if is_blank:
        findings.warning(START, "empty-file", "the file is empty", "write a manifest in it, or delete it")
    diagnostics = findings.in_file_order()
    file = ManifestFile(path, [], diagnostics, bases=frozenset(bases.paths), may_be_base=may_be_base)
    if has_errors(diagnostics):
        return replace(file, mentions=_mentions(findings))
    mentions = _mentions(findings) if foreign else frozenset()
    return replace(file, manifests=manifests, mentions=mentions, foreign=foreign > 0 and not ours, blank=is_blank)


def _may_be_base(root: Node) -> bool:
    return isinstance(root, Mapping) and "spec" in root.entries and "metadata" not in root.entries


def _unused_base(path: str, data: bytes, root: Mapping) -> ManifestFile:
    """Returns a file that holds only a spec. `with_used_bases_cleared` drops its warning if a job extends it."""
    findings = Findings(path, data)
    key, _ = root.entries["spec"]
    remedy = "to check it, give a job that extends it too; to make it a job, add apiVersion, kind and metadata"
    findings.warning(key.at, "unused-base", "skipped, as it holds only a spec and no job here extends it", remedy)
    return ManifestFile(path, [], findings.in_file_order(), may_be_base=True)


def unusable_file(path: str, code: str, message: str, remedy: str) -> ManifestFile:
    return ManifestFile(path, [], [Diagnostic(path, 1, 1, "error", code, message, remedy)])


def unreadable_file(path: str, error: OSError, remedy: str = "check the path and its permissions") -> ManifestFile:
    return unusable_file(path, "unreadable", f"cannot be read: {error.strerror}", remedy)


def _is_foreign(root: Node) -> bool:
    if not isinstance(root, Mapping):
        return True
    fields = {key.lower(): node for key, (_, node) in root.entries.items()}
    version = fields.get("apiversion")
    if isinstance(version, Scalar) and not version.is_null:
        return version.text.strip().lower().partition("/")[0] != API_VERSION.partition("/")[0]
    return not fields.keys() & {"apiversion", "kind", "spec"}


def _read_manifest(
    root: Mapping, findings: Findings, sheets: SheetSource, bases: Bases, settings: abc.Sequence[Setting]
) -> Manifest | None:
    kind = _kind_of(root, findings)
    if kind != "Job":
        return _checked_manifest(kind, root, findings, sheets) if kind else None
    extended = bases.extend(with_settings(root, [one for one in settings if one.concerns_bases], findings))
    if extended is None:
        return None
    root = with_settings(extended.root, [one for one in settings if not one.concerns_bases], findings)
    manifest = _checked_manifest(kind, root, findings, sheets)
    if manifest is None:
        return None
    if settings:
        check_new_variables(manifest.document, root, extended.root, findings)
    return replace(manifest, bases=extended.bases)


def _checked_manifest(kind: str, root: Mapping, findings: Findings, sheets: SheetSource) -> Manifest | None:
    schema = load_schema(kind)
    tasks = locate(root, ("spec", "tasks")).value
    if kind == "Job" and isinstance(tasks, Sequence):
        limit = schema["properties"]["spec"]["properties"]["tasks"]["maxItems"]
        if len(tasks.entries) > limit:
            message = f"the job has {len(tasks.entries):,} tasks; the limit is {limit:,}"
            findings.error(tasks.at, "limit", message, "use a sweep, or split the job")
            return None
    document = to_data(root, schema)
    refused = check_schema(kind, document, root, findings)
    if kind == "Job":
        check_job(document, root, refused, findings, sheets)
    elif kind == "JobTemplate" and not refused:
        check_template(document, root, findings)
    elif kind == "NodeTemplate" and not refused:
        type_options(document, root)
        check_availability(document, root, findings)
        check_provision(document, root, findings)
    elif kind == "Cluster" and not refused:
        check_channels(document, root, findings)
    if refused:
        return None
    if kind == "Job":
        check_deadline(document, root, findings)
    at = locate(root, ("metadata", "name")).value.at
    places = {}
    if kind == "Job" and isinstance(spec := root.get("spec"), Mapping):
        add_item_masks(document, root)
        for field, (key, _) in spec.entries.items():
            places[field] = Place(findings.file_of(key.at).path, key.at.line, key.at.column)
    return Manifest(kind, document["metadata"]["name"], document, digest(document), at.line, at.column, places)


def _kind_of(root: Mapping, findings: Findings) -> str | None:
    node = root.get("kind")
    if not isinstance(node, Scalar) or node.is_null:
        findings.error((node or root).at, "missing-field", 'the manifest has no "kind"', "add kind: Job")
        return None
    kind = next((kind for kind in kinds() if kind.lower() == node.text.strip().lower()), None)
    if kind is None:
        findings.error(node.at, "unknown-kind", f'unknown kind "{node.text}"', suggest(node.text, kinds()))
    return kind


def _mentions(findings: Findings) -> frozenset[str]:
    """Returns the keys of the objects that a file seems to define. It goes by the text, which may not parse."""
    text = "\n".join(findings.lines)
    names = re.findall(r"""\bname["']?:\s*["']?([\w.-]+)""", text)
    # The template "default" holds up every job while it is broken, so a mere name is not enough for that kind.
    skipped = ("Cluster",) if "jobtemplate" in text.lower() else ("Cluster", "JobTemplate")
    keys = {object_key(kind, name) for kind in kinds() if kind not in skipped for name in names}
    if re.search(r"""\bkind["']?:\s*["']?cluster(?![\w-])""", text, re.IGNORECASE):
        keys.add(CLUSTER_KEY)
    return frozenset(keys)
