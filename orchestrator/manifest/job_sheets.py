"""Reads the sheets and matches the globs that a job's tasks sweep over."""

import posixpath
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from orchestrator.manifest.findings import Findings
from orchestrator.manifest.row_filters import RowFilters, columns_filtered_on
from orchestrator.manifest.sheet_options import check_sheet_options
from orchestrator.manifest.sheet_sources import SheetSource, SheetSources, carried_sheet
from orchestrator.manifest.sheets import MAX_SHEET_SIZE, Sheet, read_sheet
from orchestrator.manifest.tables.rows import Unreadable
from orchestrator.manifest.task_site import TaskSite
from orchestrator.model.errors import UserError
from orchestrator.model.spec.sheet_names import sheet_name, whole_sheet_name
from orchestrator.model.spec.specs import Document, names_read, sheet_of
from orchestrator.model.values import as_list

T = TypeVar("T")


class ReadSheet(NamedTuple):
    sheet: Sheet
    findings: Findings  # of its file


class Sheets:
    """The sheets of one job, by `sheet_name`.

    A file is read once, and parsed once for all the tasks that give it the same options. The job keeps the whole of
    a sheet beside each part that a `where` selects, so that a copy of the job can select another part.
    """

    def __init__(self, sites: list[TaskSite], source: SheetSource) -> None:
        self._sources = SheetSources.of(source)
        self._files: dict[str, bytes] = {}
        self._unsound = {site.path for site in sites if not check_sheet_options(site)}
        self.by_name: dict[str, ReadSheet] = {}
        self.checked_keys: dict[tuple[str, ...], bool] = {}  # by a sheet's name and a key: whether its items are sound
        readers = [site for site in sites if sheet_of(site.declared) and self.has_sound_options(site)]
        filters = RowFilters(readers[0].job if readers else {})
        for name, users in grouped(readers, lambda site: whole_sheet_name(site.declared["sweep"])).items():
            if whole := self._read(name, users):
                self.by_name[name] = whole
                for site in users:
                    self._select(site, whole, filters)
        self.data: Document = {name: one.sheet.data for name, one in self.by_name.items()}

    def has_sound_options(self, site: TaskSite) -> bool:
        return site.path not in self._unsound

    def _read(self, name: str, users: list[TaskSite]) -> ReadSheet | None:
        first = users[0]
        sweep = first.declared["sweep"]
        named = columns_named([site.declared for site in users], first.job)
        folder = posixpath.dirname(first.findings.path)
        path = posixpath.normpath(posixpath.join(folder, sweep.get("file") or sweep["glob"]))
        findings = Findings(path, b"")
        if name in self._sources.carried:
            sheet = _carried(first, self._sources.carried[name], named)
        elif "file" not in sweep:
            sheet = self._matches(first)
        elif (data := self._contents(first)) is None:
            return None
        else:
            findings = Findings(path, data)
            sheet = read_sheet(findings, sweep, named)
            first.findings.include(findings)
        return ReadSheet(sheet, findings) if sheet else None

    def _contents(self, site: TaskSite) -> bytes | None:
        name = site.declared["sweep"]["file"]
        try:
            if name not in self._files:
                self._files[name] = self._sources(name, site.job.get("owner"))
        except OSError as error:
            remedy = "check the path, which starts from the manifest's folder, and its permissions"
            if "*" in name:
                remedy = f'it names one file; to sweep over files, write sweep: {{glob: "{name}"}}'
            site.error(("sweep", "file"), "unreadable", f'"{name}" cannot be read: {error.strerror}', remedy)
            return None
        if len(self._files[name]) > MAX_SHEET_SIZE:
            message = f'"{name}" is larger than {MAX_SHEET_SIZE // 2**20} MiB'
            site.error(("sweep", "file"), "limit", message, "split it over several jobs")
            return None
        return self._files[name]

    def _matches(self, site: TaskSite) -> Sheet | None:
        pattern = site.declared["sweep"]["glob"]
        field = ("sweep", "glob")
        remedy = "check the glob, which starts from the manifest's folder"
        try:
            found = self._sources.match(pattern, site.job.get("owner"))
        except OSError as error:
            message = f'"{pattern}" cannot be matched: {error.strerror}'
            site.error(field, "unreadable", message, f"{remedy}, and the names and permissions of its files")
            return None
        if not found.paths:
            remedy = _shell_syntax_remedy(pattern) or f"{remedy}, or add a file"
            site.error(field, "no-match", f'no file matches "{pattern}"', remedy)
            return None
        if found.vanished:
            more = f" (and {len(found.vanished) - 1} more)" if len(found.vanished) > 1 else ""
            message = f'the folder "{found.vanished[0]}"{more} has vanished, and its files stay in the sweep'
            site.warning(field, "vanished-folder", message, "bring it back; to remove them, leave an empty folder")
        return Sheet({"values": found.paths}, range(1, len(found.paths) + 1))

    def _select(self, site: TaskSite, whole: ReadSheet, filters: RowFilters) -> None:
        sweep = site.declared["sweep"]
        if (name := sheet_name(sweep)) in self.by_name:
            return
        try:
            part = filters.apply(sweep, whole.sheet)
        except UserError as error:
            site.error(("sweep", "where"), "placeholder", error.message, error.remedy)
            return
        if not part.lines:
            message = "where is true for no item, so the task has nothing to run"
            site.warning(("sweep", "where"), "no-match", message, "check the values, whose letter case counts")
        self.by_name[name] = ReadSheet(part, whole.findings)


def _shell_syntax_remedy(pattern: str) -> str:
    """Says what to write in place of the things that a shell expands and a glob does not, if the glob has any."""
    if "{" in pattern:
        return "{a,b} is not expanded in a glob; match more with *, and choose among the files with where"
    if pattern.startswith("~") or "$" in pattern:
        return "~ and variables are not expanded in a glob; write the path out"
    return ""


def _carried(site: TaskSite, data: object, named: list[str]) -> Sheet | None:
    try:
        sheet = carried_sheet(data, named)
    except Unreadable as error:
        site.error(("sweep",), error.code, error.message, error.remedy)
        return None
    if not sheet.lines:
        site.error(("sweep",), "invalid-sheet", "the sheet has no items", "submit the job from its files")
        return None
    return sheet


def grouped(entries: Iterable[T], name_of: Callable[[T], str]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for entry in entries:
        groups.setdefault(name_of(entry), []).append(entry)
    return groups


def columns_named(tasks: list[Document], job: Document) -> list[str]:
    """Returns the columns that these tasks use of the sheet which they sweep over."""
    read = [column for task in tasks for column in names_read("item", task, job)]
    keys = [column for task in tasks for column in as_list(task["sweep"].get("key"))]
    filtered = [column for task in tasks for column in columns_filtered_on(task["sweep"])]
    return list(filter(None, read + keys + filtered))
