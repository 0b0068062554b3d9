"""The controller's copies of the logs of provisioned nodes. Only the controller's own user can reach them."""

from contextlib import suppress
from pathlib import Path

from orchestrator.host import files, log_files
from orchestrator.model import layout
from orchestrator.model.protocol.log_ends import LogEnd
from orchestrator.model.protocol.messages import MAX_LOG_PIECE, LogPiece, ReadLog
from orchestrator.model.records.jobs import Attempt


class FetchedLogs:
    """One job's logs from one node. A stream that stayed empty has no file."""

    def __init__(self, state_dir: Path, job_id: int, node: str) -> None:
        self._root = state_dir / layout.FETCHED_LOGS
        self._folder = self._root / str(job_id) / node.lower()

    @classmethod
    def of(cls, state_dir: Path, attempt: Attempt) -> "FetchedLogs":
        """Returns the copies that have an attempt's logs. Those from before a recovery are under its job's old id."""
        copies = cls(state_dir, attempt.job_id, attempt.node)
        if attempt.logged_under and attempt.id >= copies.fetched_below:
            return cls(state_dir, attempt.logged_under, attempt.node)
        return copies

    @property
    def fetched_below(self) -> int:
        """The id below which every attempt's logs are here."""
        with suppress(OSError, ValueError):
            return int((self._folder / layout.FETCHED_MARK).read_text())
        return 0

    def write(self, attempt: Attempt, stream: str, offset: int, data: bytes) -> None:
        self._make_folder()
        with open(self._folder / f"{attempt.id}.{stream}", "ab" if offset else "wb") as file:
            file.write(data)

    def write_whole(self, logs: list[tuple[Attempt, str, bytes]]) -> None:
        """Writes short logs, each given with its attempt and its stream."""
        for attempt, stream, data in logs:
            self.write(attempt, stream, 0, data)

    def mark_fetched(self, below: int) -> None:
        """Records that the logs of all attempts below an id have been written."""
        self._make_folder()
        files.write_durably(self._folder / layout.FETCHED_MARK, str(below).encode())

    def read(self, order: ReadLog) -> LogPiece:
        """Reads a piece of a log, or the ends of many, given the paths that they had on their node."""
        if order.ends_of:
            below = self.fetched_below
            return LogPiece(order.id, ends=log_files.message_of(self._end(one, order, below) for one in order.ends_of))
        path = self._folder / order.path.rpartition("/")[2]
        size, data = files.read_piece(str(path), order.offset, min(order.length, MAX_LOG_PIECE))
        return LogPiece(order.id, size, data)

    def _end(self, path: str, order: ReadLog, fetched_below: int) -> LogEnd | None:
        name = path.rpartition("/")[2]
        if path.startswith("/") or int(name.partition(".")[0]) >= fetched_below:
            return None
        return next(log_files.read_ends("", [str(self._folder.absolute() / name)], order.length))

    def _make_folder(self) -> None:
        self._root.mkdir(mode=0o700, exist_ok=True)
        self._folder.mkdir(parents=True, exist_ok=True)
