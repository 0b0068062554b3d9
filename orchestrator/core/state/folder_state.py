"""What the core knows of the watched folder. Only the `reconciler` package assigns to it."""

from collections.abc import Mapping

from orchestrator.core.state.outbox import Outbox
from orchestrator.model.checkouts import Blobs
from orchestrator.model.records.cluster import Declaration, FileRecord
from orchestrator.model.records.transfers import Snapshot


class FolderState:
    def __init__(self, snapshot: Snapshot, outbox: Outbox) -> None:
        self._outbox = outbox
        self._declarations = snapshot.declarations
        self._files = snapshot.files
        self.declarations: Mapping[str, Declaration] = self._declarations  # by object key
        self.files: Mapping[str, FileRecord] = self._files  # by path
        self.is_watched = False
        self.has_been_seen = False
        self.applied_digests: dict[str, str] = {}  # what the folder last said of each object
        self.applied_blobs: dict[str, Blobs] = {}  # the files in which it said so
        self.missing_since: dict[str, float] = {}  # by object key, in monotonic time
        self.admission_blocked = ""  # why no job is admitted, if none is
        self.kept_templates: set[str] = set()  # removed, but in force while jobs use them
        self.files_applied: dict[str, None] = {}  # those that changed something since the last commit, in order

    def start_watching(self) -> None:
        self.is_watched = True

    def block_admission(self, why: str) -> None:
        self.admission_blocked = why

    def set_declaration(self, key: str, declaration: Declaration) -> None:
        if declaration != self._declarations.get(key):
            self._declarations[key] = declaration
            self._outbox.save_declaration(key, declaration)

    def remove_declaration(self, key: str) -> Declaration:
        """Forgets all about an object that the folder no longer defines. Returns where it was defined."""
        self._outbox.save_declaration(key, None)
        self.applied_digests.pop(key, None)
        self.applied_blobs.pop(key, None)
        self.missing_since.pop(key, None)
        return self._declarations.pop(key)

    def set_file(self, record: FileRecord) -> None:
        self._files[record.path] = record
        self._outbox.save_file(record.path, record)

    def remove_file(self, path: str) -> None:
        del self._files[path]
        self._outbox.save_file(path, None)

    def apply_again(self, key: str) -> None:
        """Has an object's manifest applied again, although it has not changed."""
        self.applied_digests.pop(key, None)
        self._outbox.request_scan()

    def note_saved(self) -> None:
        self.files_applied.clear()
