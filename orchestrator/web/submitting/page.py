"""What the Submit page starts with."""

from itertools import count

import msgspec
from aiohttp import web

from orchestrator.host.users import home_of
from orchestrator.manifest.composing import command_job, renamed
from orchestrator.model.errors import NotPermitted
from orchestrator.model.spec.item_types import as_written
from orchestrator.model.spec.policy import DEFAULT_TEMPLATE
from orchestrator.model.spec.specs import SHEETS, without_sheets
from orchestrator.store.reader import Reader
from orchestrator.views.formats import as_yaml
from orchestrator.web.params import user_of
from orchestrator.web.rendering import IS_READ_ONLY, Context, PageTable
from orchestrator.web.submitting.form import LARGEST_TEXT, too_large
from orchestrator.web.submitting.surroundings import original_named

_LONGEST_STEM = 100  # a name must have room for what is added to it


def submit(reader: Reader, request: web.Request) -> Context:
    if request.get(IS_READ_ONLY):
        raise NotPermitted(
            "this token is read-only", "to submit a job, open the link that `orchestrator status` prints"
        )
    documents = [entry.document for entry in reader.config_objects().values()]
    names = [document["metadata"]["name"] for document in documents if document["kind"] == "JobTemplate"]
    facts: Context = {"templates": sorted(name for name in names if name.lower() != DEFAULT_TEMPLATE)}
    if reference := request.query.get("copy"):
        return facts | _copy(reader, reference)
    starter = command_job(_unused_name(reader, "hello"), 'echo "Hello from sub-task *"', {"sweep": "1-5"}, {})
    return facts | {"original": None, "sheets": [], "folder": home_of(user_of(request)), "text": as_yaml(starter)}


def _copy(reader: Reader, reference: str) -> Context:
    job, copy = original_named(reader, reference)
    name = _unused_name(reader, f"{job.name[:_LONGEST_STEM]}-copy")
    document = renamed(without_sheets(copy.document), name)
    if len(msgspec.json.encode(document)) > LARGEST_TEXT:
        raise too_large()
    written = renamed(without_sheets(as_written(copy.document)), name)
    sheets = list(copy.document["spec"].get(SHEETS, ()))
    return {"original": job, "sheets": sheets, "folder": job.source.folder, "text": as_yaml(written)}


def _unused_name(reader: Reader, stem: str) -> str:
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if reader.newest_run(name) is None)


PAGES: PageTable = {"/submit": ("submit", submit)}
