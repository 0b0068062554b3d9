"""Finds the operation that a request names, and turns its result or its refusal into an answer."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from weakref import WeakValueDictionary

from aiohttp import web

from orchestrator.controller.api.encoding import refusal_of
from orchestrator.controller.api.requests import Requests
from orchestrator.model.errors import UserError
from orchestrator.web.hpc import bodies, cluster, job_reads, task_reads, writes
from orchestrator.web.hpc.calls import Call
from orchestrator.web.hpc.signing_in import PREFIX, caller_of

_Operation = Callable[[Call], Awaitable[bodies.Body | web.Response | None]]

_JOB = "jobs/(?P<job>[0-9]{1,18})"
_TASK = f"{_JOB}/tasks/(?P<task>[0-9]{{1,18}})"
_SUBTASK = f"{_TASK}/subtasks/(?P<subtask>[0-9]{{1,18}})"
_NAME = "(?P<name>[^/]+)"
_STOPS: dict[str, _Operation] = {"cancel": writes.cancel, "finish": writes.finish, "requeue": writes.requeue}

# By path and method; the first path that matches counts. A text stands for what is not served, and gives the remedy.
_ROUTES: dict[str, dict[str, _Operation | str]] = {
    "jobs": {"GET": job_reads.list_jobs, "POST": writes.create_job},
    "jobs/jobFile": {"POST": writes.create_job_from_xml},
    "jobs/templates": {"GET": job_reads.list_templates},
    _JOB: {"GET": job_reads.get_job, "PUT": writes.set_job_properties},
    f"{_JOB}/envVariables": {"GET": job_reads.get_variables, "POST": writes.set_job_variables},
    f"{_JOB}/customProperties": {"GET": job_reads.get_custom_properties, "POST": writes.set_job_custom_properties},
    f"{_JOB}/submit": {"POST": writes.submit_job},
    f"{_JOB}/tasks": {"GET": task_reads.list_tasks, "POST": writes.add_task},
    _TASK: {"GET": task_reads.get_task, "PUT": writes.set_task_properties},
    f"{_TASK}/envVariables": {"GET": task_reads.get_variables, "POST": writes.set_task_variables},
    f"{_TASK}/customProperties": {"GET": task_reads.get_custom_properties, "POST": writes.set_task_custom_properties},
    _SUBTASK: {"GET": task_reads.get_task, "PUT": writes.set_task_properties},
    **{f"{path}/{verb}": {"POST": stop} for path in (_JOB, _TASK, _SUBTASK) for verb, stop in _STOPS.items()},
    "cluster/version": {"GET": cluster.version},
    "cluster/activeHeadNode": {"GET": cluster.head_node},
    "cluster/info/dateTimeFormat": {"GET": cluster.date_format},
    "cluster/userRoles": {"GET": cluster.user_roles},
    "cluster/(?:metrics/.*|nodes/metrics)": {"GET": "read /metrics, which is in Prometheus's format"},
    "cluster/operations(?:/.*)?": {"GET": "read /api/v1/events"},
    "cluster/nodes": {"GET": cluster.list_nodes},
    "cluster/nodes/stats/(?P<of>state|health)": {"GET": cluster.node_stats},
    f"cluster/nodes/{_NAME}": {"GET": cluster.get_node},
    f"cluster/nodes/{_NAME}/operations/(?P<operation>bringOnline|takeOffline)": {"POST": cluster.set_node_state},
    f"cluster/nodes/{_NAME}/operations/(?:start|stop|reboot|shutdown)": {"POST": "use bringOnline or takeOffline"},
    "cluster/nodeGroups": {"GET": cluster.list_groups, "POST": "name the group in a Node or a NodeTemplate"},
    f"cluster/nodeGroups/{_NAME}": {
        "GET": cluster.get_group,
        **dict.fromkeys(("PUT", "DELETE"), "edit the Nodes and NodeTemplates that name the group"),
    },
    f"cluster/nodeGroups/{_NAME}/nodes": {"GET": cluster.list_members, "PATCH": "edit the groups of those Nodes"},
    "nodes": {"GET": cluster.list_node_properties},
    "nodes/groups": {"GET": cluster.list_group_properties},
    f"nodes/groups/{_NAME}": {"GET": cluster.list_members},
    f"nodes/{_NAME}": {"GET": cluster.get_node_properties},
    "signalr(?:/.*)?": dict.fromkeys(("GET", "POST"), "poll with the filter ChangeTimeFrom"),
}
_WARNINGS_SENT = 20
_LONGEST_WARNING = 300


class HpcRoutes:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", "/{prefix:/*[Hh][Pp][Cc]}{rest:(?:/.*)?}", self._answer)]

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        try:
            return await self._carry_out(request)
        except web.HTTPRequestEntityTooLarge as error:
            return bodies.fault(request, error.status, "the request is too large", "use sweeps, or split the job")
        except (ConnectionError, web.HTTPException):
            raise
        except Exception as error:
            refusal = refusal_of(error if isinstance(error, UserError) else self._requests.explain_fault(error))
            return bodies.fault(request, refusal.status, refusal.message, refusal.remedy)

    async def _carry_out(self, request: web.Request) -> web.StreamResponse:
        caller = await caller_of(self._requests, request)
        path = "/".join(filter(None, re.sub(f"^{PREFIX}", "", request.path).split("/")))
        described = f"{request.method} {request.path[:200]}"
        match = next(filter(None, (re.fullmatch(pattern, path, re.IGNORECASE) for pattern in _ROUTES)), None)
        if match is None:
            return bodies.fault(request, 404, f"the API has no {described}", "see the manual's page on the REST API")
        methods = _ROUTES[match.re.pattern]
        operation = methods.get("GET" if request.method == "HEAD" else request.method)
        if operation is None:
            response = bodies.fault(request, 405, f"the API has no {described}", f"use {' or '.join(methods)}")
            response.headers["Allow"] = ", ".join(methods)
            return response
        if isinstance(operation, str):
            return bodies.fault(request, 501, f"Orchestrator does not serve {described}", operation)
        parameters = {name.lower(): text for name, text in request.query.items()}
        call = Call(self._requests, request, caller, match.groupdict(), parameters)
        if request.can_read_body:
            await request.read()  # before the lock, which a slow client must not hold
        async with self._job_lock(call, operation):
            result = await operation(call)
        return await _response(call, result)

    def _job_lock(self, call: Call, operation: _Operation) -> AbstractAsyncContextManager[object]:
        """Returns the lock that makes one job's edits wait for each other, since each builds on what it has read."""
        if call.request.method in ("GET", "HEAD") or "job" not in call.path or operation in _STOPS.values():
            return nullcontext()
        return self._locks.setdefault(call.job_id, asyncio.Lock())


async def _response(call: Call, result: bodies.Body | web.Response | None) -> web.Response:
    if result is None:
        response = web.Response(status=web.HTTPNoContent.status_code)
    elif isinstance(result, web.Response):
        response = result
    else:
        response = await asyncio.to_thread(bodies.response, call.request, result)
    response.headers.update(call.headers)
    for warning in list(dict.fromkeys(call.warnings))[:_WARNINGS_SENT]:
        response.headers.add("Orchestrator-Warning", warning[:_LONGEST_WARNING].encode("unicode_escape").decode())
    return response
