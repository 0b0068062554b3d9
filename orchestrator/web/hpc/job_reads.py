"""The operations that read jobs: lists, properties, variables and custom properties."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from aiohttp import web
from msgspec.structs import replace

from orchestrator.hpcpack import values
from orchestrator.hpcpack.exporting import custom_properties, job_element
from orchestrator.hpcpack.properties import JOB_PROPERTIES, job_settings_as_text, template_text, time_text
from orchestrator.hpcpack.states import JOB_STATES
from orchestrator.hpcpack.stored import run_of
from orchestrator.hpcpack.xml_files import write_xml
from orchestrator.model.events import EventReason
from orchestrator.model.records.cluster import templates_among
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.hpc_names import given_name
from orchestrator.model.spec.policy import JobTemplate
from orchestrator.model.spec.secrets import plain_variables
from orchestrator.model.states import ENDED, Reason, State
from orchestrator.model.values import PRIORITY_BANDS
from orchestrator.store.job_lists import JobSelection, ListedJob
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import excluded_nodes, full_message
from orchestrator.web.hpc import bodies, listing
from orchestrator.web.hpc.bodies import Array
from orchestrator.web.hpc.calls import Call
from orchestrator.web.hpc.signing_in import account_for

_USUAL_PROPERTIES = ("Id", "Owner", "Name", "State", "Priority")
# The properties that the database can sort by, each with its name there.
_SORTS = {
    **{name: name.lower() for name in ("Id", "Name", "Owner", "State", "Priority", "Project", "Progress")},
    "UserName": "owner",
    "ExpandedPriority": "priority",
    "JobTemplate": "template",
    "CreateTime": "created",
    "SubmitTime": "submitted",
    "StartTime": "started",
    "EndTime": "ended",
    "ChangeTime": "changed",
}
_FILTERS: Mapping[str, Callable[[str], object]] = {
    "JobState": listing.states_among(JOB_STATES),
    "NodeGroup": values.as_name,
    "ChangeTimeFrom": listing.read_timestamp,
}
_EVENTS_READ = 10_000  # the latest, among which a job's requeues are counted
_ATTEMPTS_READ = 1000  # the first, among which the nodes of a job that has ended are looked for
_MOST_SORTED = 5000  # jobs, for a property that is not in `_SORTS`


async def list_jobs(call: Call) -> Array:
    if nodes := call.parameter("nodeNames", values.read_list):
        return await call.read(lambda reader: _jobs_on(call, reader, nodes))
    paging = listing.Paging(call)
    names = listing.chosen_properties(call, JOB_PROPERTIES, _USUAL_PROPERTIES)
    wanted = listing.filters(call, _FILTERS)
    owner = call.parameter("owner", str)
    sort = listing.sort_property(call, "sortJobsBy", JOB_PROPERTIES) or "Id"
    selection = JobSelection(
        states=wanted.get("JobState"),
        owners=None if owner is None else [await account_for(owner)],
        node_group=wanted.get("NodeGroup"),
        changed_since=wanted.get("ChangeTimeFrom"),
    )

    def read(reader: Reader) -> Array:
        describer = _Describer(call, reader)
        if sort in _SORTS:
            page = _page_from_store(reader, selection, sort, paging)
        else:
            page = _page_sorted_here(reader, describer, selection, sort, paging)
        return bodies.objects(listing.bounded_page(describer.properties(job, names) for job in page))

    return await call.read(read)


def _page_from_store(reader: Reader, selection: JobSelection, sort: str, paging: listing.Paging) -> list[ListedJob]:
    of_page = replace(
        selection,
        sort=_SORTS[sort],
        is_descending=paging.is_descending,
        after=(paging.after.key, paging.after.id) if paging.after else None,
        offset=0 if paging.after else paging.start,
        limit=paging.size + 1,
        is_counted=paging.is_counted,
    )
    found = reader.job_list(of_page)
    page = found.jobs[: paging.size]
    paging.report(found.total, (page[-1].sort_key, page[-1].record.id) if len(found.jobs) > len(page) else None)
    return page


def _page_sorted_here(
    reader: Reader, describer: "_Describer", selection: JobSelection, sort: str, paging: listing.Paging
) -> list[ListedJob]:
    """Returns a page of jobs in the order of a property that the database cannot sort by."""
    jobs = {job.record.id: job for job in reader.job_list(replace(selection, limit=_MOST_SORTED + 1)).jobs}
    if len(jobs) > _MOST_SORTED:
        raise listing.too_many_to_sort("jobs", sort, _MOST_SORTED, "Id, Name, State or a time")
    ids = paging.ids_on_page({job_id: describer.sort_value(job, sort) for job_id, job in jobs.items()})
    return [jobs[job_id] for job_id in ids]


def _jobs_on(call: Call, reader: Reader, nodes: list[str]) -> Array:
    wanted = {node.lower() for node in nodes}
    ids = sorted({allocation.job_id for allocation in reader.allocations() if allocation.node.lower() in wanted})
    describer = _Describer(call, reader)
    jobs = reader.job_list(JobSelection(ids, limit=len(ids))).jobs
    return bodies.objects(describer.properties(job, JOB_PROPERTIES) for job in jobs)


async def get_job(call: Call) -> Array | web.Response:
    if call.parameter("Render", values.one_of("RestPropRender", "HpcJobXml")) == "HpcJobXml":
        return bodies.xml_response(await call.read(lambda reader: _job_xml(reader, call.job(reader))))
    names = listing.chosen_properties(call, JOB_PROPERTIES, JOB_PROPERTIES)
    return bodies.properties(
        await call.read(lambda reader: _Describer(call, reader).properties(listed_job(call, reader), names))
    )


def _job_xml(reader: Reader, job: JobRecord) -> bytes:
    return write_xml(job_element(reader.versions(job.id).effective, run_of(reader, job)))


def listed_job(call: Call, reader: Reader) -> ListedJob:
    """Returns the job that a call's path names, with its times."""
    for job in reader.job_list(JobSelection([call.job_id])).jobs:
        return job
    raise call.no_job()


async def get_variables(call: Call) -> Array:
    spec = await call.read(lambda reader: reader.versions(call.job(reader).id).effective["spec"])
    return named_variables(call, spec.get("env", {}))


async def get_custom_properties(call: Call) -> Array:
    metadata = await call.read(lambda reader: reader.metadata(call.job(reader).id))
    return bodies.properties(named_values(call, custom_properties(metadata)))


def named_variables(call: Call, env: dict[str, str]) -> Array:
    """Answers with the variables that `names` asks for. One that is not set is empty, and so is a secret."""
    names = call.parameter("names", values.read_list) or []
    return bodies.properties(dict.fromkeys(names, "") | named_values(call, plain_variables(env)))


def named_values(call: Call, every_value: dict[str, str]) -> dict[str, str]:
    """Returns the values that `names` asks for in any letter case, or all of them if it is missing."""
    names = call.parameter("names", values.read_list)
    if not names:
        return every_value
    by_lower_case = {name.lower(): value for name, value in every_value.items()}
    return {name: every_value.get(name, by_lower_case[name.lower()]) for name in names if name.lower() in by_lower_case}


async def list_templates(call: Call) -> Array:
    templates = await call.read(lambda reader: templates_among(reader.config_objects()))
    return Array(str, [template_text(template.name) for template in templates.values()])


class _Describer:
    """Works out the properties of jobs, and reads only what those that are asked for need."""

    def __init__(self, call: Call, reader: Reader) -> None:
        self._call = call
        self._reader = reader

    def properties(self, job: ListedJob, names: Sequence[str]) -> dict[str, str]:
        """Returns these properties. Those that are private to another user's job are empty."""
        record = job.record
        known = self._from_record(job)
        costly: dict[str, Callable[[JobRecord], str]] = {
            "Name": lambda record: given_name(self._reader.metadata(record.id)),
            "AllocatedNodes": self._allocated_nodes,
            "RequeueCount": self._requeue_count,
            "Pool": self._pool,
        }
        known |= {name: costly[name](record) for name in names if name in costly}
        if not (known.keys() >= set(names) or record.is_withheld or record.is_unreadable):
            document = self._reader.versions(record.id).effective
            known = job_settings_as_text(document, run_of(self._reader, record)) | known
        return {name: known.get(name, "") for name in names}

    def sort_value(self, job: ListedJob, name: str) -> str:
        """Returns a property as text that is in the right order, which a time's own spelling is not."""
        text = self.properties(job, [name])[name]
        return str(int(listing.read_timestamp(text))) if name == "HoldUntil" and text else text

    def _from_record(self, job: ListedJob) -> dict[str, str]:
        record = job.record
        has_error = record.state in (*ENDED, State.CANCELING) and record.reason is not Reason.SUCCEEDED
        return {
            "Id": str(record.id),
            "Owner": self._call.spelled(record.source.owner),
            "UserName": self._call.spelled(record.source.owner),
            "State": record.state.value,
            "PreviousState": _previous_state(record).value,
            "ErrorMessage": full_message(record) if has_error else "",
            "CreateTime": time_text(job.created_at),
            "SubmitTime": time_text(None if record.is_configuring else record.submitted_at),
            "StartTime": time_text(record.started_at),
            "EndTime": time_text(record.ended_at),
            "ChangeTime": time_text(job.changed_at),
            "Priority": list(PRIORITY_BANDS)[record.priority // 1000],
            "ExpandedPriority": str(record.priority),
            "Project": record.project,
            "JobTemplate": template_text(record.template),
            "Progress": str(record.percent_done),
            "ProgressMessage": record.progress_message,
            "ExcludedNodes": ",".join(excluded_nodes(record)),
        }

    def _allocated_nodes(self, record: JobRecord) -> str:
        """Names the nodes that a job holds or, once it has ended, those on which it ran."""
        if record.state not in ENDED or record.is_withheld:
            return ",".join(self._nodes_by_job.get(record.id, ()))
        nodes: set[str] = set()
        unread = _ATTEMPTS_READ
        for task in self._reader.tasks(record.id):
            nodes.update(task.record.succeeded_on)  # it is kept only in a cluster of several nodes
            if unread > 0:
                attempts = list(self._reader.ended_attempts(record.id, task.record.id, 1, unread))
                nodes.update(part.node for attempt in attempts for part in attempt.parts)
                unread -= len(attempts)
        return ",".join(sorted(nodes))

    def _requeue_count(self, record: JobRecord) -> str:
        if record.is_withheld:
            return ""
        events = self._reader.events(record.id, None, _EVENTS_READ)
        reasons = (event.reason for _, event in events if event.reason in (*ENDED, EventReason.REQUEUE))
        return str(sum(before in ENDED and after == EventReason.REQUEUE for before, after in pairwise(reasons)))

    def _pool(self, record: JobRecord) -> str:
        template = self._templates.get(record.template.lower())
        return template_text(template.pool) if template else ""

    @cached_property
    def _nodes_by_job(self) -> dict[int, list[str]]:
        nodes: dict[int, list[str]] = {}
        for allocation in self._reader.allocations():
            nodes.setdefault(allocation.job_id, []).append(allocation.node)
        return nodes

    @cached_property
    def _templates(self) -> dict[str, JobTemplate]:
        return templates_among(self._reader.config_objects())


def _previous_state(record: JobRecord) -> State:
    """Returns the last of the lasting states that a job must have been in before its present one."""
    if record.is_configuring or record.state is State.SUBMITTED:
        return State.CONFIGURING
    if record.state is State.RUNNING:
        return State.QUEUED
    if record.started_at is not None:
        return State.RUNNING
    return State.QUEUED if record.is_admitted and record.state is not State.QUEUED else State.SUBMITTED
