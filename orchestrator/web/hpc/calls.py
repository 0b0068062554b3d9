"""One request to the REST API: its parameters, its user, and the ways to read and change the state as that user."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from aiohttp import web

from orchestrator.controller.api.requests import Requests
from orchestrator.hpcpack import values
from orchestrator.model.errors import BadRequest, ErrorCode, NotFound, UserError
from orchestrator.model.protocol import commands
from orchestrator.model.records.jobs import JobRecord
from orchestrator.store.reader import Reader

T = TypeVar("T")


@dataclass
class Call:
    requests: Requests
    request: web.Request
    caller: values.User
    path: dict[str, str]  # the parts of the path that its route names
    parameters: dict[str, str]  # by name in lower case
    headers: dict[str, str] = field(default_factory=dict)  # for the answer
    warnings: list[str] = field(default_factory=list)  # likewise

    @property
    def job_id(self) -> int:
        return int(self.path["job"])

    @property
    def task_id(self) -> int:
        return int(self.path["task"])

    @property
    def subtask_id(self) -> int | None:
        return int(self.path["subtask"]) if self.path.get("subtask") else None

    @property
    def is_xml(self) -> bool:
        return self.request.content_type.endswith("xml")

    def parameter(self, name: str, read: Callable[[str], T]) -> T | None:
        """Reads a parameter of the query. Returns None if it is missing or blank."""
        text = self.parameters.get(name.lower(), "")
        with as_bad_request(f"{name}: "):
            return read(text) if text.strip() else None

    def job(self, reader: Reader) -> JobRecord:
        if (record := reader.record(self.job_id)) is None:
            raise self.no_job()
        return record

    def no_job(self) -> NotFound:
        return NotFound(f"there is no job {self.job_id}")

    def spelled(self, user: str) -> str:
        """Gives a user the domain under which the client signed in, since it compares owners with its own name."""
        return f"{self.caller.domain}\\{user}" if self.caller.domain else user

    async def read(self, query: Callable[[Reader], T]) -> T:
        return await self.requests.read_as(self.caller.name, query)

    async def send(self, command: commands.JobCommand) -> commands.Reply:
        reply = await self.requests.answer(command, self.caller.name)
        assert isinstance(reply, commands.Reply)
        return reply


@contextmanager
def as_bad_request(prefix: str = "") -> Iterator[None]:
    """Makes a refusal of what a client has written a BadRequest, where it would otherwise count as a conflict."""
    try:
        yield
    except UserError as error:
        if error.code is not ErrorCode.REFUSED:
            raise
        raise BadRequest(prefix + error.message, error.remedy) from None
