"""Opens the database, for the one writer or for any number of readers."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from orchestrator.model.errors import UserError
from orchestrator.store.migrations import MIGRATIONS

FILE_NAME = "state.db"
WAL_SIZE = 8 * 2**20  # about twice what it holds between checkpoints. A larger one is cut back to this

_PRIMARY_CODE = 0xFF
_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


def open_for_writing(state_dir: Path) -> sqlite3.Connection:
    """Opens the database for the holder of the controller's lock, creating or upgrading it if need be."""
    # SQLite gives its other files the same mode. Closing a descriptor would drop its locks, so it is made only if new.
    if not (path := state_dir / FILE_NAME).exists():
        path.touch(mode=0o600)
    connection = sqlite3.connect(path, isolation_level=None)
    try:
        version = _checked_version(connection, state_dir)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute(f"PRAGMA journal_size_limit = {WAL_SIZE}")
        if version == 0:
            _migrate(connection, version)
        elif version < len(MIGRATIONS):
            _upgrade(connection, state_dir, version)
    except BaseException:
        connection.close()
        raise
    return connection


def open_for_reading(state_dir: Path, any_thread: bool = False) -> sqlite3.Connection:
    """Opens the database without changing it. A state that has never been written reads as an empty one."""
    path = state_dir / FILE_NAME
    if path.exists():
        address = f"{path.absolute().as_uri()}?mode=ro"
        connection = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=not any_thread)
        if version := _checked_version(connection, state_dir):
            _add_stand_ins(connection, version)
            return connection
        connection.close()
    return open_empty()


def open_empty() -> sqlite3.Connection:
    """Opens an empty database in memory."""
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    _migrate(connection, 0)
    return connection


def copy_path(state_dir: Path, version: int) -> Path:
    """Returns where the database is kept as it was before its upgrade from this format."""
    return state_dir / f"state.format-{version}.db"


def primary_code(error: BaseException) -> int:
    """Returns SQLite's code for an error without its extended part, or 0 if the error is not SQLite's."""
    return getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE


def _upgrade(connection: sqlite3.Connection, state_dir: Path, version: int) -> None:
    """Copies a database of an earlier format, and then migrates it. If either fails, it stays as it was."""
    copy = copy_path(state_dir, version)
    try:
        _write_copy(connection, copy)
        _migrate(connection, version)
    except (OSError, sqlite3.OperationalError) as error:
        if isinstance(error, sqlite3.Error) and primary_code(error) not in _DISK_FAULTS:
            raise
        if primary_code(error) == sqlite3.SQLITE_FULL:
            copy.unlink(missing_ok=True)  # it may have taken the last room, and the database itself is unchanged
        why = error.strerror if isinstance(error, OSError) else str(error)
        megabytes = (state_dir / FILE_NAME).stat().st_size // 2**20 + 1
        raise UserError(
            f"cannot upgrade the state in {state_dir} from format {version}: {why}",
            f"nothing was changed; it needs room there for a copy of the database (about {megabytes} MiB)"
            " and for the upgrade itself",
        ) from error


def _write_copy(connection: sqlite3.Connection, target: Path) -> None:
    """Writes a copy that only its owner can read. It gets its name only once it is whole and on disk."""
    draft = target.with_suffix(".partial")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600, exist_ok=False)
        with closing(sqlite3.connect(draft, isolation_level=None)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            connection.backup(copy)
        sync_path(draft)
        draft.replace(target)
        sync_path(target.parent)
    finally:
        with suppress(OSError):
            draft.unlink()


def sync_path(path: Path) -> None:
    """Returns when a file, or the names in a folder, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _migrate(connection: sqlite3.Connection, version: int) -> None:
    """Applies every step after this format, in one transaction."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        for migration in MIGRATIONS[version:]:
            migration.apply(connection)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _add_stand_ins(connection: sqlite3.Connection, version: int) -> None:
    if version < len(MIGRATIONS):
        connection.execute("PRAGMA temp_store = MEMORY")
    for migration in MIGRATIONS[version:]:
        if migration.stand_in:
            migration.stand_in(connection)


def _checked_version(connection: sqlite3.Connection, state_dir: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        connection.close()
        raise UserError(
            f"the state in {state_dir} was written by a newer release (format {version}; this one reads up to "
            f"{len(MIGRATIONS)})",
            "upgrade orchestrator, or choose another folder with --state",
        )
    return version
