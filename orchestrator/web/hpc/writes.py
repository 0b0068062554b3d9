"""The operations that make and change jobs and tasks. Each sends the same commands as `hpc job` does."""

import asyncio
import os
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from orchestrator.controller.threads import in_own_thread
from orchestrator.host.users import home_of
from orchestrator.hpcpack import submitting, values
from orchestrator.hpcpack.elements import Element, as_job
from orchestrator.hpcpack.properties import element_of
from orchestrator.hpcpack.task_ids import target_of
from orchestrator.model.errors import BadRequest, UserError
from orchestrator.model.protocol import commands
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import ENDED, State
from orchestrator.model.targets import Target
from orchestrator.store.reader import Reader
from orchestrator.web.hpc import bodies
from orchestrator.web.hpc.calls import Call, as_bad_request

_LONGEST_MESSAGE = 2000

_Pairs = list[tuple[str, str]]


async def create_job(call: Call) -> int:
    job = await _element(call, partial(element_of, "Job"))
    with as_bad_request():
        progress = _with_progress(commands.Modify(Target("")), job)
    job_id = await _create(call, job)
    if progress != commands.Modify(Target("")):
        await call.send(replace(progress, target=Target(str(job_id))))
    return job_id


async def create_job_from_xml(call: Call) -> int:
    body = await call.request.read()
    with as_bad_request():
        element = await asyncio.to_thread(bodies.read_job_file, body, call.is_xml)
    return await _create(call, as_job(element))


async def _create(call: Call, job: Element) -> int:
    folder = await in_own_thread(partial(_default_folder, call.caller.name))
    with as_bad_request():
        command = await call.read(lambda reader: submitting.new_job(reader, job, folder, True, parents_from=job))
    (job_id,) = (await call.send(command)).job_ids
    call.warnings += job.warnings
    return job_id


def _default_folder(user: str) -> str:
    """Returns the user's home, as HPC Pack does, or the root for an account that has none."""
    home = home_of(user)
    return home if os.path.isabs(home) and os.path.isdir(home) else "/"


async def set_job_properties(call: Call) -> None:
    await _change_job(call, await _element(call, partial(element_of, "Job")))


async def set_job_variables(call: Call) -> None:
    await _change_job(call, await _element(call, partial(_with_variables, "Job")))


async def set_job_custom_properties(call: Call) -> None:
    await _change_job(call, await _element(call, lambda pairs: Element("Job", terms=dict(pairs))), even_if_ended=True)


async def _change_job(call: Call, changes: Element, even_if_ended: bool = False) -> None:
    job = await _own_job(call)
    # A change to a job that policy has refused would submit it again.
    if job.state in ENDED and (job.is_refused or not even_if_ended):
        raise UserError(f"job {job.id} is {job.state}, so it cannot be changed", "requeue it first, or make a new job")
    with as_bad_request():
        command = _with_progress(await call.read(lambda reader: submitting.changed_job(reader, job, changes)), changes)
    if command != commands.Modify(command.target):
        await call.send(command)
    changes.warn_of_the_rest()
    call.warnings += changes.warnings


def _with_progress(command: commands.Modify, job: Element) -> commands.Modify:
    message = job.text("ProgressMessage") if "ProgressMessage" in job else None
    return replace(command, progress=job.take("Progress", values.read_percent), message=message)


async def submit_job(call: Call) -> None:
    changes = await _element(call, partial(element_of, "Job"))
    job = await _own_job(call)
    if job.state is State.CONFIGURING:  # or the properties would change a job that is then not submitted
        await _change_job(call, changes)
    await call.send(commands.SubmitDraft(Target(str(job.id))))


async def add_task(call: Call) -> int:
    task = await _element(call, partial(element_of, "Task"))
    job = await _own_job(call)
    with as_bad_request():
        command = await call.read(lambda reader: submitting.added_task(reader, job, task))
    task_id = (await call.send(command)).task_id
    assert task_id is not None
    task.warn_of_the_rest()
    call.warnings += task.warnings
    return task_id


async def set_task_properties(call: Call) -> None:
    await _change_task(call, await _element(call, partial(element_of, "Task")))


async def set_task_variables(call: Call) -> None:
    await _change_task(call, await _element(call, partial(_with_variables, "Task")))


async def set_task_custom_properties(call: Call) -> None:
    await _change_task(call, await _element(call, lambda pairs: Element("Task", terms=dict(pairs))))


async def _change_task(call: Call, changes: Element) -> None:
    job = await _own_job(call)
    target = await call.read(partial(_target, call))
    if not (changes.attributes() or changes.env or changes.terms):
        return
    if target.names_subtasks:
        remedy = f"set them on the task, {job.id}.{call.task_id}"
        raise UserError("the sub-tasks of a sweep share their task's properties", remedy)
    with as_bad_request():
        command = await call.read(
            lambda reader: submitting.changed_task(reader, job, target.task or "", call.task_id, changes)
        )
    await call.send(command)
    call.warnings += changes.warnings


async def cancel(call: Call) -> None:
    is_forced = call.parameter("forced", values.read_flag)
    message = await _message(call)
    await call.send(
        commands.Cancel(await call.read(partial(_target, call)), "force" if is_forced else "plain", message)
    )


async def finish(call: Call) -> None:
    message = await _message(call)
    await call.send(commands.Finish(await call.read(partial(_target, call)), message))


async def requeue(call: Call) -> None:
    reply = await call.send(commands.Requeue(await call.read(partial(_target, call))))
    if reply.is_unchanged and "task" not in call.path:  # HPC Pack takes this for a queued task, but not for a job
        raise UserError(reply.messages[0], "only work that has failed or was canceled can be requeued")


def _target(call: Call, reader: Reader) -> Target:
    """Returns the job, the task or the sub-task that a call's path names."""
    job = call.job(reader)
    if "task" not in call.path:
        return Target(str(job.id))
    return target_of(job.id, reader.tasks(job.id), call.task_id, call.subtask_id)


async def _own_job(call: Call) -> JobRecord:
    job = await call.read(call.job)
    (await call.requests.requester(call.caller.name)).require_access(job, "change")
    return job


async def _element(call: Call, build: Callable[[_Pairs], Element]) -> Element:
    """Reads the list of properties that is the request's body, and makes an element of it."""
    body = await call.request.read()
    with as_bad_request():
        element = await asyncio.to_thread(lambda: build(bodies.read_properties(body, call.is_xml)))
    if values.read_user(element.text("UserName")).name.lower() not in ("", call.caller.name.lower()):
        element.warn("UserName is left out, since a job runs as whoever creates it")
    return element


def _with_variables(tag: str, pairs: _Pairs) -> Element:
    for name, _ in pairs:
        if not values.is_variable_name(name):
            raise BadRequest(f'"{name[:80]}" cannot be the name of a variable', "use letters, digits and _")
    return Element(tag, env=dict(pairs))


async def _message(call: Call) -> str:
    body = await call.request.read()
    is_plain_text = call.request.content_type == "text/plain"
    with as_bad_request():
        message = await asyncio.to_thread(bodies.read_message, body, call.is_xml, is_plain_text)
    if len(message) > _LONGEST_MESSAGE:
        raise BadRequest(f"the message is longer than {_LONGEST_MESSAGE:,} characters", "shorten it")
    return message
