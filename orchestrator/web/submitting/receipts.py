"""Remembers which forms have been submitted, so that one which is sent again makes no more jobs."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec

from orchestrator.web.submitting.form import Form

_KEPT_PER_USER = 1000


class Receipt(NamedTuple):
    job_ids: list[int]
    is_repeat: bool


class Receipts:
    def __init__(self) -> None:
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._job_ids: defaultdict[str, dict[bytes, list[int]]] = defaultdict(dict)

    async def once(self, user: str, form: Form, submit: Callable[[], Awaitable[list[int]]]) -> Receipt:
        """Calls `submit`, unless it has already made jobs from this very form."""
        digest = hashlib.sha256(msgspec.json.encode(form)).digest()
        made = self._job_ids[user]
        async with self._locks[user]:
            if digest in made:
                return Receipt(made[digest], is_repeat=True)
            job_ids = await submit()
            if job_ids:
                made[digest] = job_ids
            if len(made) > _KEPT_PER_USER:
                del made[next(iter(made))]
            return Receipt(job_ids, is_repeat=False)
