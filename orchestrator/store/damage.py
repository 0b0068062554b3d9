"""Recognises a damaged database, and keeps a note of it beside the database until a check finds it whole."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from orchestrator.model.errors import ErrorCode, UserError
from orchestrator.store.database import FILE_NAME, primary_code

REMEDY = (
    f"stop the controller, move {FILE_NAME}* away, and run `orchestrator restore FILE` if you have a backup; then start"
    " a controller, which ends this warning, and `orchestrator recover` says what might run a second time"
)

_NOTE = "damaged"
_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Damaged(UserError):
    code = ErrorCode.INTERNAL_ERROR

    def __init__(self, state_dir: Path, detail: str) -> None:
        message = f"the database {state_dir / FILE_NAME} is damaged ({detail}), so nothing starts and nothing is saved"
        super().__init__(message, REMEDY)


def is_damage(error: BaseException) -> bool:
    return isinstance(error, sqlite3.DatabaseError) and primary_code(error) in _CODES


def find_damage(connection: sqlite3.Connection, with_indexes: bool) -> str:
    """Reads every page, and returns the first fault, if there is one. Checking the indexes too takes longer."""
    try:
        (verdict,) = connection.execute(f"PRAGMA {'integrity' if with_indexes else 'quick'}_check(1)").fetchone()
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            return str(error)
        raise
    return "" if verdict == "ok" else str(verdict).splitlines()[-1]


def note_damage(state_dir: Path, detail: str) -> Damaged:
    with suppress(OSError):
        (state_dir / _NOTE).write_text(detail, encoding="utf-8")
    return Damaged(state_dir, detail)


def noted_damage(state_dir: Path) -> Damaged | None:
    try:
        return Damaged(state_dir, (state_dir / _NOTE).read_text(encoding="utf-8", errors="replace"))
    except OSError:
        return None


def forget_damage(state_dir: Path) -> None:
    (state_dir / _NOTE).unlink(missing_ok=True)
