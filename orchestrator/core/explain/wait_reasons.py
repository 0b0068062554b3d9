"""Works out the reason and the message that are stored with a job that waits."""

import math
from datetime import datetime
from itertools import islice

from orchestrator.core.execution import licenses, user_limits
from orchestrator.core.explain.provisioning import why_unsuited
from orchestrator.core.nodes import recovery
from orchestrator.core.placement.eligibility import suits_task, why_not, wrong_system
from orchestrator.core.placement.packing import could_start, is_over_maximum
from orchestrator.core.placement.provisionable import templates_for
from orchestrator.core.placement.units import is_running, room_for
from orchestrator.core.scheduler import activation_filters
from orchestrator.core.state import timetables
from orchestrator.core.state.job import Job, Why
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.spec.resources import ResourceRequest
from orchestrator.model.states import ENDED, DesiredState, NodeReason, Reason, State
from orchestrator.model.values import format_duration, local_time, to_timestamp

_WAITS_FOR_ITS_TURN = Why(Reason.WAITING_FOR_RESOURCES, "waits for its turn, or for resources to come free")
_NODES_SHOWN = 5


def hold_ends(world: World, job: Job) -> float | None:
    """Returns when the job's `holdUntil` or a filter's hold ends, if that is still to come."""
    until = to_timestamp(job.spec.hold_until, world.timezone) if job.spec.hold_until else 0
    until = max(until, job.record.held_by_filter.until) if job.record.held_by_filter else until
    return until if until > world.now.wall else None


def obstacle(world: World, job: Job) -> Why | None:
    """Returns what keeps a job from starting work however much is free, such as a hold or a parent job."""
    name = job.record.name
    for earlier in world.job_table.runs_of(name):
        if earlier < job.id and not world.jobs[earlier].has_ended:
            return Why(Reason.WAITING_FOR_PREVIOUS_RUN, f"waits for its previous run, job {earlier}, to end")
    for other in world.quarantined.values():
        if other.record.name == name and other.allocations and other.record.state not in ENDED:
            return Why(Reason.WAITING_FOR_PREVIOUS_RUN, f"waits for its previous run, job {other.record.id}, to end")
    if job.spec.desired_state is DesiredState.HELD:
        return Why(Reason.HELD, "is held")
    if until := hold_ends(world, job):
        if (hold := job.record.held_by_filter) and hold.until == until:
            return Why(Reason.HELD, f"is held until {local_time(until, world.timezone)}, as {hold.why}")
        assert isinstance(job.spec.hold_until, datetime)
        return Why(Reason.HELD, f"is held until {job.spec.hold_until.isoformat(sep=' ')}")
    if why := timetables.why_waiting(world, job):
        return why
    if world.mode.scope is not None and name not in world.mode.scope:
        return Why(Reason.WAITING_FOR_CONTROLLER, "waits for `orchestrator serve`, or a `run` that names it")
    if job.spec.template not in world.templates:
        return Why(Reason.TEMPLATE_MISSING, f'waits, as the template "{job.record.template}" no longer exists')
    if job.record.needs_activating and world.activation_filters(job):
        return Why(
            Reason.WAITING_FOR_FILTER,
            "will queue again, as its activation filters have not seen this template or these licences",
        )
    shortage = licenses.shortage(world, job)
    # A queued job keeps its place while it waits for a licence, since one may come free at any moment.
    is_final = shortage is not None and (shortage.reason is Reason.NEVER_FITS or is_running(job))
    why = _parent_obstacle(world, job) or (shortage if is_final else None)
    if why is None and world.cluster.scheduling.limits and not is_running(job):
        return user_limits.never_fits(world, job)
    return why


def why_queued(world: World, job: Job) -> Why:
    """Returns why a queued job has not started."""
    if job.waits_for:
        return job.waits_for
    if held := recovery.why_held(world):
        return held
    if job.empty_allocations:
        return _WAITS_FOR_ITS_TURN
    if not job.ready and not job.runs_until_stopped:
        return Why(Reason.RETRY_DELAY, "waits for a retryDelay to pass")
    if could_start(world, job, now=True):
        why = (
            world.scheduler.claims.get(job.id)
            or user_limits.shortage(world, job)
            or licenses.shortage(world, job)
            or activation_filters.why_waiting(world, job)
        )
        if world.pending_checks.is_awaited(job.id):
            return Why(Reason.WAITING_FOR_RESOURCES, "waits while its files are checked")
        if job.is_paused:
            return Why(Reason.WAITING_FOR_FILTER, "waits for a submission filter to answer about its edit")
        return why or _WAITS_FOR_ITS_TURN
    if suitable := templates_for(world, job, job.ready):
        names = " or ".join(f'"{template.name}"' for template in suitable)
        return licenses.shortage(world, job) or Why(
            Reason.WAITING_FOR_NODES, f"waits for a node of the template {names}"
        )
    nodes = list(islice(world.nodes.values(), _NODES_SHOWN))
    if could_start(world, job, now=False):
        if any(node.record.reason == NodeReason.RUNNER_AWAY for node in nodes):
            return Why(Reason.WAITING_FOR_RESOURCES, "waits for a runner to start")
        states = (f"{node.name} {_why_not_now(job, node)}" for node in nodes)
        is_one_closing = any(node.is_open and node.closes_at for node in world.nodes.values())
        how_long = " for long enough" if is_one_closing else ""
        return Why(Reason.WAITING_FOR_NODES, f"no node that suits it is open{how_long}: {'; '.join(states)}")
    if world.machine.has_network and not any(node.is_member for node in world.nodes.values()):
        return Why(Reason.WAITING_FOR_NODES, "waits for a node to join")
    return _why_never_fits(world, job, nodes)


def _why_never_fits(world: World, job: Job, nodes: list[Node]) -> Why:
    """Says what a job needs, and what these nodes and the templates have instead."""
    placement = job.spec.placement
    wants = [f"task {next(iter(tasks.values())).record.name} needs {needs}" for needs, tasks in job.ready.items()][:1]
    if placement.min:
        wants.append(f"the job needs at least {placement.unit.counted(placement.min)}")
    if placement.max and is_over_maximum(world, job):
        return Why(
            Reason.NEVER_FITS, f"{wants[0]}, but the job's resources.max is {placement.unit.counted(placement.max)}"
        )
    named = list(job.ready)[:1]
    verdicts = (
        (node, why_not(job, node) or outside_groups(named, node) or no_window(job, node) or ("", f"has {node.size}"))
        for node in nodes
    )
    phrases = [f"{node.name} {message}" for node, (_, message) in verdicts]
    templates = world.provisioning.templates.values()
    offers = "; ".join(phrases + [f'the template "{one.name}" {why_unsuited(world, job, one)}' for one in templates])
    return Why(Reason.NEVER_FITS, f"{' and '.join(wants) or 'it needs a node'}, but {offers or 'there are no nodes'}")


def _why_not_now(job: Job, node: Node) -> str:
    """Returns a phrase that says why a node does not suit a job's ready tasks, or else gives the node's state."""
    if unsuited := outside_groups(list(job.ready), node) or why_not(job, node):
        _, phrase = unsuited
        return phrase
    needs = next(iter(job.ready), None) if node.is_open and job.tasks_with_lookahead else None
    if needs and room_for(needs, node, node.size) < (1 if needs.spans_nodes else needs.amount):
        return f"is too small for its next sub-task, which needs {needs}"
    return "is paused" if node.record.health_error else node.record.message or f"is {node.record.state}"


def outside_groups(all_needs: list[ResourceRequest], node: Node) -> tuple[str, str] | None:
    """Returns a code and a phrase if the tasks' own os or nodeGroups keep all of these sub-tasks off a node."""
    if not all_needs or any(suits_task(needs, node) for needs in all_needs):
        return None
    if not any(needs.os.includes(node.record.os) for needs in all_needs):
        return wrong_system(node, (needs.os for needs in all_needs))
    groups = "; ".join(dict.fromkeys(", ".join(needs.groups) for needs in all_needs))
    return "WrongGroup", f"is not in its tasks' nodeGroups ({groups})"


def no_window(job: Job, node: Node) -> tuple[str, str] | None:
    """Returns a code and a phrase if none of a node's windows is long enough for one of the job's sub-tasks."""
    if job.shortest_run_time <= node.longest_window:
        return None
    if node.longest_window < 0:
        return "WindowTooShort", "has no window that is longer than its drain"
    longest = format_duration(node.longest_window)
    run_time = format_duration(job.shortest_run_time)
    return "WindowTooShort", f"is never open for more than {longest}, and a sub-task's runTime is {run_time}"


def _parent_obstacle(world: World, job: Job) -> Why | None:
    """Returns why a parent job holds this one up. Only the parents that have changed are looked at again."""
    unfinished = job.unfinished_parents
    if job.parents_to_check:
        for name in sorted(job.parents_to_check.intersection(job.spec.depends_on)):
            if why := _why_not_ready(world, job, name):
                unfinished[name] = why
            else:
                unfinished.pop(name, None)
    job.parents_to_check.clear()
    return min(
        unfinished.values(), key=lambda why: (why.reason is Reason.WAITING_FOR_PARENT, why.message), default=None
    )


def _why_not_ready(world: World, job: Job, name: str) -> Why | None:
    """Returns why the parent job with this name holds a job up, or None if it does not."""
    newest = parent = world.newest_record(name)
    subject = f'the job "{name}"'
    time = job.record.scheduled_time
    if newest and name in job.spec.same_run_as:
        which = f"for {timetables.text_of(world, job, time)}" if time else f"with run: {job.record.run or '(unset)'}"
        parent = world.run_for(name, time, job.record.run)
        subject = f'the run of "{name}" {which}'
        table = newest.timetable
        if parent is None and time and table and (time in table.queued or (table.next_time or math.inf) <= time):
            return Why(Reason.WAITING_FOR_PARENT, f"waits for {subject} to start")
    if parent is None:
        yet = "" if newest and time else " yet"
        return Why(Reason.PARENT_MISSING, f"depends on {subject}, which does not exist{yet}")
    if parent.state in (State.FAILED, State.CANCELED):
        return Why(Reason.PARENT_FAILED, f"depends on {subject}, which is {parent.state}")
    if parent.state is not State.FINISHED:
        return Why(Reason.WAITING_FOR_PARENT, f"waits for {subject} to finish")
    if parent.awaits_full_check and (loaded := world.job_by_id(parent.id)):
        if not world.pending_checks.is_awaited(parent.id):
            loaded.request_review()  # after a restart, nothing else would have an ended job ask again
        return Why(Reason.WAITING_FOR_PARENT, f"waits while the files of {subject} are checked")
    return None
