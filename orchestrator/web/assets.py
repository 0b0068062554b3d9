"""Serves the scripts, style sheets and pictures that come with the package."""

import hashlib
import mimetypes
from functools import cache
from importlib import resources

from aiohttp import web


@cache
def version() -> str:
    """Returns a text that changes whenever any of the files does."""
    return hashlib.blake2b(b"".join(_assets().values()), digest_size=6).hexdigest()


async def serve(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) not in _assets():
        raise web.HTTPNotFound
    headers = {"Cache-Control": "private, max-age=31536000"}  # pages ask for them by version
    content_type, _ = mimetypes.guess_type(name)
    return web.Response(body=_assets()[name], content_type=content_type, headers=headers)


@cache
def _assets() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (resources.files("orchestrator.web") / "static").iterdir()}
