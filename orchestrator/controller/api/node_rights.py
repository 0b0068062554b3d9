"""What a command that comes through a node may do.

The node says which account gave the command, and nothing can check that. So it is believed only of an account that
one of the node's jobs runs as, and that account then has the rights of those jobs' owners, and not an administrator's.
"""

from msgspec.structs import replace

from orchestrator.controller.api.requester import Requester
from orchestrator.controller.loop import Loop
from orchestrator.model.errors import NoController, NotPermitted
from orchestrator.model.protocol import commands
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.specs import Document
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import find_job

_ELSEWHERE = "give this command on the controller's machine"


def requester_on(node: str, user: str, loop: Loop) -> Requester:
    """Returns the rights of an account on a node. Raises NotPermitted if no job there runs as it."""
    if loop.core is None:
        raise NoController("the controller cannot take commands from nodes just now", "try again")
    records = filter(None, map(loop.store.record, loop.core.jobs_held_by(node)))
    owners = {record.source.owner for record in records}
    if own := frozenset(owner for owner in owners if loop.machine.account_for(owner) == user):
        return Requester(user, is_admin=False, acts_for=own)
    raise NotPermitted(f"the node {node} holds no job of {user[:100]}, and so cannot act for that user", _ELSEWHERE)


def confine(request: commands.Request, node: str, requester: Requester, reader: Reader) -> commands.Request:
    """Returns a node's request as it is to be carried out. Raises UserError if it goes beyond the node's rights."""
    match request:
        case commands.Status():
            request = commands.Status()  # a link to the dashboard would outlast the job and the invitation
        case commands.Query() | commands.Follow() | commands.Sync(confirm=False):
            pass
        case commands.GetLog() | commands.GetLogEnds():
            _require_own(reader.record(request.job_id), requester)
        case commands.Explain():
            _require_own(find_job(reader, request.job), requester)
        case commands.Submit() | commands.RunJobs():
            for submitted in request.manifests:
                _check_submitted(submitted.document, requester, reader)
        case commands.SetNodeState() if {name.lower() for name in request.names} == {node.lower()}:
            pass  # the core still requires an administrator
        case _ if isinstance(request, commands.JobChange | commands.Check):
            _require_own(find_job(reader, request.target.job), requester)
            if isinstance(request, commands.Modify):
                _check_owner(request.fields, requester)
        case _:
            raise NotPermitted("a node may act only on jobs, and on its own state", _ELSEWHERE)
    return replace(request, is_checked=False)


def _require_own(record: JobRecord | None, requester: Requester) -> None:
    if record and not requester.may_access(record):
        whose = f"{record.name} belongs to {record.source.owner}"
        raise NotPermitted(f"{whose}, and on a node {requester.user} can act only on their own jobs", _ELSEWHERE)


def _check_submitted(document: Document, requester: Requester, reader: Reader) -> None:
    """Checks whose job a manifest would make or replace. It has not been validated yet, so it may have any shape."""
    if document.get("kind") != "Job":
        raise NotPermitted("a node may submit only jobs", _ELSEWHERE)
    _check_owner(document.get("spec"), requester)
    match document:
        case {"metadata": {"name": str(name)}}:
            _require_own(reader.newest_run(name), requester)


def _check_owner(fields: object, requester: Requester) -> None:
    match fields:
        case {"owner": owner} if owner not in (requester.user, *requester.acts_for):
            raise NotPermitted(f"on a node, {requester.user} cannot run a job as another user", _ELSEWHERE)
