"""The public JSON API, as the client's classes use it. Internal errors become public ones here."""

import json
import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from os import PathLike, fspath
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from orchestrator.client._types import Diagnostic, JobStatus, OrchestratorError
from orchestrator.model.errors import BadRequest, UserError
from orchestrator.model.protocol.routes import API, COMMAND_ROUTE
from orchestrator.transport.base import Transport

T = TypeVar("T")
Json = dict[str, Any]

PAGE_SIZE = 1000


@contextmanager
def public_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        diagnostics = [Diagnostic(**problem) for problem in error.diagnostics]
        raise OrchestratorError(error.code.value, error.message, error.remedy, diagnostics) from None


class Api:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    def read(self, *parts: object, give_up_at: float = math.inf, **query: object) -> bytes:
        """Returns the body at the path that has these parts. Parameters that are None are left out."""
        path = "/".join(quote(str(part), safe="") for part in parts)
        given = urlencode({name: value for name, value in query.items() if value is not None})
        with public_errors():
            return self.transport.get(f"{API}/{path}?{given}", give_up_at=give_up_at)

    def get(self, *parts: object, give_up_at: float = math.inf, **query: Any) -> Json:
        answer: Json = json.loads(self.read(*parts, give_up_at=give_up_at, **query))
        return answer

    def pages(self, *parts: object, key: Callable[[Json], Hashable], **query: Any) -> Iterator[Json]:
        """Yields the items of all of a list's pages. The list may change meanwhile, but no item comes twice."""
        seen = set()
        offset = 0
        total = 0
        while True:
            page = self.get(*parts, offset=offset, limit=PAGE_SIZE, **query)
            lost = total - page["total"]
            total = page["total"]
            if lost > 0 and offset:  # items may have moved to the pages that have been read
                offset = max(offset - lost, 0)
                continue
            for item in page["items"]:
                if key(item) not in seen:
                    seen.add(key(item))
                    yield item
            offset += PAGE_SIZE
            if offset >= total:
                return

    def send(self, kind: str, **fields: object) -> Json:
        """Sends a command. Keys that are None are left out."""
        command = {"type": kind} | {name: value for name, value in fields.items() if value is not None}
        with public_errors():
            try:
                body = json.dumps(command, default=_as_json, allow_nan=False).encode()
            except (TypeError, ValueError) as error:
                raise BadRequest(f"this cannot be sent as JSON: {error}") from None
            is_repeatable = "idempotencyKey" in command
            reply: Json = json.loads(self.transport.post(COMMAND_ROUTE, body, None, is_repeatable))
        return reply


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"a {type(value).__name__} is not a text, a number, a list or a mapping")


def as_type(kind: type[T], data: Json) -> T:
    """Makes a public type from the API's JSON, whose keys are in camel case. Keys that it lacks are dropped."""
    return msgspec.convert({re.sub("(?=[A-Z])", "_", key).lower(): value for key, value in data.items()}, kind)


def as_job_status(job: Json) -> JobStatus:
    metadata = job["metadata"]
    return as_type(JobStatus, job["status"] | {"name": metadata["name"], "labels": metadata.get("labels", {})})
