"""File system events, which are only ever a hint that a scan is due."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from orchestrator.controller.folder.scanner import Scanner
from orchestrator.manifest.discovery import IGNORE_FILE, is_manifest_name
from orchestrator.model.folder import FolderView

MAX_WATCHES = 200  # each costs a thread; the rescan covers the rest
_FOLDER_DELAY = 1.0  # tasks may make folders by the thousand

# Not opens or read-only closes, which our own scans cause.
_WANTED: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileAttribEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]


class _Folder(NamedTuple):
    real_path: str
    identity: str


class Hints(events.FileSystemEventHandler):
    """Watches the folders that hold manifests, one by one: a recursive watch would hear every log and output too."""

    def __init__(self, scanner: Scanner, scan_within: Callable[[float], object]) -> None:
        self._scanner = scanner
        self._scan_within = scan_within
        self._real_root = ""
        self._watches: dict[_Folder, ObservedWatch] = {}
        self._observer = Observer()
        self._observer.start()

    def arm(self, view: FolderView | None) -> None:
        """Watches the folders of the view's manifests and sheets, and no others.

        A folder that was replaced or repointed has a new identity, and so gets a new watch.
        """
        root = self._scanner.root
        directories = self._scanner.directories
        self._real_root = os.path.realpath(root)
        paths = list(view.files) if view else []
        paths += [os.path.join(root, sheet) for sheet in self._scanner.sheets]
        folders = dict.fromkeys([root, *(path.rpartition("/")[0] for path in paths)])
        watchable = [path for path in list(folders)[:MAX_WATCHES] if path in directories]
        wanted = [_Folder(os.path.realpath(path), directories[path].identity) for path in watchable]
        if os.path.islink(root):
            wanted.append(_Folder(os.path.realpath(os.path.dirname(root)), ""))
        for key in self._watches.keys() - set(wanted):
            with suppress(KeyError, OSError):
                self._observer.unschedule(self._watches.pop(key))
        for key in wanted:
            if key not in self._watches:
                with suppress(OSError):  # gone again, or out of watches
                    self._watches[key] = self._observer.schedule(self, key.real_path, event_filter=_WANTED)

    def stop(self) -> None:
        self._observer.stop()
        self._observer.join()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        path = os.fsdecode(event.dest_path or event.src_path)
        names = {os.path.basename(os.fsdecode(end)) for end in (event.src_path, event.dest_path) if end}
        inside = path[len(self._real_root) + 1 :]
        if not (path + "/").startswith(self._real_root + "/"):  # beside a root that is a link
            if os.path.basename(self._scanner.root) in names:
                self._scan_within(0)
        elif event.is_directory or isinstance(event, events.EventsLostEvent):
            self._scan_within(_FOLDER_DELAY)
        elif inside in self._scanner.sheets or any(map(_is_of_interest, names)):
            self._note(inside, event)
            self._scan_within(0)

    def _note(self, path: str, event: events.FileSystemEvent) -> None:
        if isinstance(event, events.FileModifiedEvent):
            self._scanner.being_written.add(path)
        elif not isinstance(event, events.FileAttribEvent):
            self._scanner.being_written.discard(path)
        if isinstance(event, events.FileMovedEvent | events.FileCreatedEvent):
            self._scanner.renamed_in.add(path)
        else:
            self._scanner.renamed_in.discard(path)


def _is_of_interest(name: str) -> bool:
    return is_manifest_name(name) or name in (IGNORE_FILE, "..data")
