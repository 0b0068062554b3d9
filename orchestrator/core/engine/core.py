"""The core's interface: it takes inputs and the time, and returns records to save and orders to send.

The caller must save the records before it sends the orders or answers anyone. If saving fails, it must drop this
core and build another from the store.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from orchestrator.core.admission import permissions, refusals, submission_filters
from orchestrator.core.alerts import deadlines, estimates, notices
from orchestrator.core.commands import job_commands, previews
from orchestrator.core.engine import inputs, job_review, loading, timekeeping
from orchestrator.core.engine.rigid_jobs import RigidJobs
from orchestrator.core.execution import file_findings
from orchestrator.core.explain.explain import explain
from orchestrator.core.learning import doubts, owed_releases, reading
from orchestrator.core.nodes import availability, lost_nodes, quarantine, recovery, sessions
from orchestrator.core.provisioning import origins
from orchestrator.core.provisioning import steps as provisioning
from orchestrator.core.reconciler import confirming, cron, folder_pass
from orchestrator.core.scheduler import activation_filters
from orchestrator.core.state import history, subtask_transitions
from orchestrator.core.state.pending_filters import FOLDER
from orchestrator.core.state.quarantined import Quarantines
from orchestrator.core.state.timers import Now
from orchestrator.core.state.world import CONTROLLER, World
from orchestrator.model.checkouts import Checkouts
from orchestrator.model.disk import DiskRoom
from orchestrator.model.errors import UserError
from orchestrator.model.faults import Blame, Culprit, is_refusal
from orchestrator.model.folder import FolderView, Step
from orchestrator.model.protocol import messages
from orchestrator.model.protocol.commands import FilesReport, JobCommand, Reply, Rerun
from orchestrator.model.protocol.explanation import Explanation
from orchestrator.model.protocol.filter_calls import FilterCall, FilterResult
from orchestrator.model.protocol.messages import Hello, Order, Reports, WorkPage
from orchestrator.model.records.cluster import Declaration, FileRecord
from orchestrator.model.records.file_questions import FilesQuestion, Findings
from orchestrator.model.records.jobs import Attempt, StopRequest
from orchestrator.model.records.recovery import Evidence, RecoveryHold
from orchestrator.model.records.transfers import Archive, Changes, Snapshot
from orchestrator.model.spec.cluster_settings import ClusterSpec
from orchestrator.model.spec.resources import Hardware, Machine
from orchestrator.model.states import Reason, State

if TYPE_CHECKING:
    from orchestrator.model.protocol.deployers import Deployment

T = TypeVar("T")

_WALL_CLOCK_CHECK = 5.0  # it may jump, so a wait for it is never longer than this


class Decisions(NamedTuple):
    changes: Changes
    orders: dict[str, list[Order]]
    filter_calls: list[FilterCall]
    canceled_calls: list[int]
    wants_scan: bool  # the folder should be offered again, changed or not
    file_questions: list[FilesQuestion]  # each must be answered with a `FilesSeen`


class Carried(NamedTuple):
    """What the next core must be told if this one is dropped, since the store does not hold it."""

    quarantines: Quarantines
    admission_blocked: str


class Statistics(NamedTuple):
    jobs: int  # in memory
    allocated_jobs: int
    scheduling_passes: int


class Core:
    def __init__(
        self,
        snapshot: Snapshot,
        archive: Archive,
        now: Now,
        boot: str,
        machine: Machine,
        quarantines: Quarantines | None = None,
        checkouts: Checkouts | None = None,
    ) -> None:
        self._world = World(snapshot, archive, now, machine, quarantines or Quarantines(), checkouts)
        loading.load(self._world, snapshot, boot)

    def handle(self, now: Now, given: inputs.Input[T]) -> T:
        """Takes one input. What follows from it is worked out by the next `decide`."""
        if isinstance(given, inputs.NodeInput):
            with Blame("Node", given.node):
                return cast(T, self._answer(now, given))
        return cast(T, self._answer(now, given))

    def _answer(self, now: Now, given: inputs.Input[Any]) -> object:
        match given:
            case inputs.CommandGiven():
                return self.command(now, given.command, given.user, given.ticket)
            case inputs.ExplanationAsked():
                return self.explain(now, given.job, given.user)
            case inputs.FilesAsked():
                return self.files_question(now, given.job, given.user)
            case inputs.FilesSeen():
                return self.files_seen(now, given.findings, given.user)
            case inputs.FolderSeen():
                return self.folder_seen(now, given.view, given.confirm)
            case inputs.RemovalsConfirmed():
                return confirming.confirm_removals(self._begin(now, f"user {given.user}"), given.removals)
            case inputs.NodeJoined():
                return self.node_joined(now, given.node, given.hardware)
            case inputs.CommandRefused():
                world = self._begin(now, f"user {given.user}")
                refusals.note_refused_command(world, given.command, given.user, given.message)
            case inputs.CheckoutsSeen():
                history.checkouts_seen(self._begin(now, CONTROLLER), given.checkouts)
            case inputs.NoticesSettled():
                notices.settle(self._begin(now, CONTROLLER), given.delivered, given.given_up, given.partly_delivered)
            case inputs.TroubleSeen():
                notices.note_trouble(self._begin(now, CONTROLLER), given.message, given.notices)
            case inputs.FolderBusy():
                self.folder_busy(now, given.why)
            case inputs.FilterAnswered():
                self.filter_answered(now, given.result)
            case inputs.DeployerHeard():
                provisioning.take_report(self._begin(now, "deployer"), given.deployer, given.report)
            case inputs.LogsFetched():
                provisioning.note_logs_fetched(self._world, given.node, given.last_allocation)
            case inputs.Superseded():
                recovery.hold_as_superseded(self._begin(now, CONTROLLER), given.epoch, given.node)
            case inputs.NodeRefused():
                self.node_refused(now, given.node, given.why)
            case inputs.NodeLost():
                self.node_lost(now, given.node)
            # The node may have moved between machines since these two came about.
            case inputs.NodeHeard() if self.has_joined(given.node) == given.is_remote:
                for message in given.news:
                    self.node_reported(now, given.node, message)
            case inputs.NodeDisconnected() if self.has_joined(given.node) == given.is_remote:
                self.node_disconnected(given.node)
        return None

    def hold_for_recovery(self, evidence: Evidence) -> None:
        recovery.hold(self._world, evidence)

    def is_abreast_of(self, name: str, hello: Hello) -> bool:
        """Says whether the database knows of all the work that the runner's hello shows."""
        node = self._world.nodes.get(name)
        return (
            node is not None
            and self._world.header.recovery_hold is None
            and not recovery.finding_in(self._world, node, hello)
        )

    def set_disk_room(self, now: Now, room: DiskRoom) -> None:
        """Tells the core how full the disk is.

        While the disk is full nothing starts, so that what room is left serves to record what stops.
        """
        was_full = self._world.mode.disk_room is not DiskRoom.ENOUGH
        self._world.mode.disk_room = room
        if was_full and room is DiskRoom.ENOUGH:
            sessions.read_waiting_reports(self._begin(now, CONTROLLER))
            recovery.start_again(self._world)

    def release_node(self, name: str) -> None:
        self._world.release_node(name)

    def culprit_for(self, node: str, order: Order) -> Culprit:
        """Names the job or else the node that an order is about."""
        match order:
            case messages.Define():
                return Culprit("Job", order.job_id)
            case messages.Grant() if order.allocation_id in self._world.allocations:
                return Culprit("Job", self._world.allocations[order.allocation_id].record.job_id)
            case messages.SetAllocation() if order.id in self._world.allocations:
                return Culprit("Job", self._world.allocations[order.id].record.job_id)
        return Culprit("Node", node)

    def scheduled_before(self, job_id: object) -> int | None:
        """Returns the last saved run of a schedule, given a run that it has made since the last commit."""
        return self._world.schedules.last_saved_runs.get(job_id)

    def note_saved(self) -> Carried:
        """Tells the core that its last decisions are on disk. Returns what a core that replaces it must know."""
        self._world.folder.note_saved()
        self._world.schedules.note_saved()
        return Carried(self._world.quarantines.copy(), self._world.folder.admission_blocked)

    def block_admission(self, why: str) -> None:
        """Admits no job until the core has seen the folder itself. An empty reason blocks nothing."""
        self._world.folder.block_admission(why)

    @property
    def files_applied(self) -> list[str]:
        """The files that have changed something since the last commit, in order."""
        return list(self._world.folder.files_applied)

    @property
    def cluster(self) -> ClusterSpec:
        return self._world.cluster

    @property
    def recovery_hold(self) -> RecoveryHold | None:
        return self._world.header.recovery_hold

    @property
    def expects_work_logs(self) -> bool:
        """Whether the hold is on, and a node that is local or connected has yet to finish reporting."""
        return recovery.expects_work_logs(self._world)

    @property
    def starts_nothing(self) -> bool:
        """Whether a full disk or the recovery hold keeps all work from starting."""
        return self._world.starts_nothing

    @property
    def has_jobs_to_review(self) -> bool:
        return bool(self._world.reviews)

    @property
    def folder_status(self) -> str:
        """What keeps the folder as a whole from being applied, or an empty string."""
        return self._world.header.folder_status

    @property
    def files(self) -> Mapping[str, FileRecord]:
        return self._world.folder.files

    @property
    def declarations(self) -> Mapping[str, Declaration]:
        return self._world.folder.declarations

    @property
    def attempts(self) -> Mapping[int, Attempt]:
        """The attempts that have been granted and have not ended, by id."""
        return self._world.attempts

    @property
    def next_grant_id(self) -> int:
        return self._world.header.next_grant_id

    @property
    def statistics(self) -> Statistics:
        return Statistics(len(self._world.jobs), len(self._world.holders), self._world.scheduler.passes)

    @property
    def has_remote_allocations(self) -> bool:
        return any(node.allocations for node in self._world.nodes.values() if node.record.joined)

    @property
    def unused_nodes(self) -> list[str]:
        """The nodes on which no job holds anything."""
        return [name for name, node in self._world.nodes.items() if not node.is_in_use]

    @property
    def local_nodes(self) -> list[str]:
        """The nodes on the controller's machine, each of which needs a runner."""
        return [name for name, node in self._world.nodes.items() if node.record.hosted]

    @property
    def expected_nodes(self) -> list[str]:
        """The nodes on other machines that count as lost if they fall silent."""
        sessions = self._world.nodes.values()
        joined = (node for node in sessions if node.record.joined and node.key not in self._world.quarantines.nodes)
        return [node.name for node in joined if node.record.lost_at is None]

    @property
    def deployments(self) -> dict[str, "Deployment"]:
        """What each deployer that has nodes is to be asked, by its key."""
        return provisioning.deployments(self._world)

    def expected_from(self, deployer: str) -> list[str]:
        """Returns the expected nodes that are from one deployer or, given an empty key, from none."""
        return origins.those_from(self._world, deployer, self.expected_nodes)

    def has_released(self, name: str) -> bool:
        """Says whether a name is that of a provisioned node which has been given back."""
        return origins.was_released(self._world, name)

    def deployer_of(self, name: str) -> str:
        """Returns the key of the deployer that a node is from, or an empty string. Letter case makes no difference."""
        return origins.deployer_of(self._world, name)

    def jobs_held_by(self, name: str) -> set[int]:
        """Returns the ids of the jobs that have an allocation on a node, or had one when it was lost."""
        node = self._world.nodes.get(name)
        if node is None:
            return set()
        present = {allocation.record.job_id for allocation in node.allocations.values()}
        return present | {lost.allocation.job_id for lost in node.record.lost}

    def has_joined(self, name: str) -> bool:
        return name in self._world.nodes and self._world.nodes[name].record.joined is not None

    def watch(self, folder: str) -> None:
        self._world.folder.start_watching()
        self._world.header_state.set_folder(folder)

    def limit_to(self, names: set[str]) -> None:
        """Starts work only for these jobs, those that commands go on to name, and their parents."""
        self._world.mode.scope = names

    def skip_filters(self) -> None:
        self._world.mode.runs_filters = False

    def skip_estimates(self) -> None:
        self._world.mode.makes_estimates = False

    def ignore_owners(self) -> None:
        self._world.mode.knows_owners = False

    def assume_runners_unchanged(self) -> None:
        """Takes each node to have the container runtimes that it last reported, since no runner will connect."""
        for node in self._world.nodes.values():
            node.runner_runtimes = node.record.container_runtimes

    def assume_finished(self) -> None:
        """Counts all that is left to run as having succeeded, for a preview."""
        for job in self._world.jobs.values():
            for task in job.work_tasks.values():
                assert task.spec
                job.change(
                    task,
                    subtask_transitions.end_waiting(
                        StopRequest(State.FINISHED, Reason.SUCCEEDED), task.spec.command_hash
                    ),
                )
            job.status.note_started(self._world.now.wall)

    def rigid_jobs(self) -> RigidJobs:
        """Hands this core's nodes and settings over to a replay. The core must not be used afterwards."""
        return RigidJobs(self._world)

    def command(self, now: Now, command: JobCommand, user: str, ticket: str = "command") -> Reply | None:
        """Carries out a user's command, and returns the reply.

        Returns None while a filter decides. Give the command again, with the same ticket, once `awaits_filter` says no.
        """
        world = self._begin(now, f"user {user}")
        try:
            reply = job_commands.execute(world, command, user, ticket)
        except submission_filters.Undecided:
            return None
        except UserError as error:
            submission_filters.forget(world, ticket)
            if is_refusal(error):
                refusals.note_refused_command(world, command, user, error.message)
            raise
        submission_filters.forget(world, ticket)
        self._widen_scope([world.jobs[job_id].record.name for job_id in reply.job_ids if job_id in world.jobs])
        return reply

    def files_question(self, now: Now, job: str, user: str) -> FilesQuestion | None:
        return job_commands.files_question(self._begin(now, CONTROLLER), job, user)

    def files_seen(self, now: Now, findings: Findings, user: str | None = None) -> FilesReport:
        with Blame("Job", findings.question.job_id):
            return file_findings.take(self._begin(now, f"user {user}" if user else CONTROLLER), findings)

    def preview_move(self, now: Now, job: str, folder: str) -> bool:
        """Moves a job to a folder if `run` would, and says whether it has. The core must then be thrown away."""
        return previews.move(self._begin(now, CONTROLLER), job, folder)

    def preview_consequences(self, now: Now, findings: Findings) -> list[str]:
        """Says what the findings that `files_seen` has taken would make run. The core must then be thrown away."""
        return previews.consequences(self._begin(now, CONTROLLER), findings)

    def preview_rerun(self, now: Now, command: Rerun, user: str, findings: Findings | None) -> Reply:
        """Says what a rerun would queue. The core must then be thrown away."""
        self.skip_filters()
        return previews.preview(self._begin(now, f"user {user}"), command, user, findings)

    def awaits_filter(self, ticket: str) -> bool:
        return any(asked.call is not None for asked in self._world.pending_admissions.get(ticket, {}).values())

    def filter_answered(self, now: Now, result: FilterResult) -> None:
        world = self._begin(now, "filter")
        caller = world.filter_calls.finish(result.id)
        if isinstance(caller, int):
            with Blame("Job", caller):
                activation_filters.answered(world, caller, result)
        elif caller:
            with Blame("Job", caller.job_id):
                submission_filters.answered(world, caller, result)

    def explain(self, now: Now, job: str, user: str) -> Explanation:
        world = self._begin(now, CONTROLLER)
        if quarantined := world.find_quarantined(job):
            permissions.require_own(world, quarantined.record, user, "read")
            return quarantine.explain(quarantined)
        found = world.find_job(job)
        permissions.require_own(world, found.record, user, "read")
        provisioning.follow_templates(world)  # with no controller, this core has made no decision
        return explain(world, found, user)

    def folder_seen(self, now: Now, view: FolderView, confirm: bool = False) -> list[Step]:
        return folder_pass.reconcile(self._begin(now, "folder"), view, confirm)

    def folder_busy(self, now: Now, why: str) -> None:
        folder_pass.set_folder_status(self._begin(now, "folder"), why)
        submission_filters.forget(self._world, FOLDER)

    def node_joined(self, now: Now, name: str, hardware: Hardware) -> str:
        return sessions.joined(self._begin(now, f"node {name}"), name, hardware)

    def node_refused(self, now: Now, name: str, why: str) -> None:
        sessions.refused(self._begin(now, f"node {name}"), name, why)

    def node_lost(self, now: Now, name: str) -> None:
        if name in self.expected_nodes:
            sessions.disconnected(self._begin(now, CONTROLLER), name)
            lost_nodes.lose(self._world, self._world.nodes[name])

    def node_reported(self, now: Now, name: str, message: Hello | Reports | WorkPage) -> None:
        world = self._begin(now, f"node {name}")
        if isinstance(message, WorkPage):
            reading.take_page(world, name, message)
        else:
            sessions.take_message(world, name, message)

    def node_disconnected(self, name: str) -> None:
        sessions.disconnected(self._world, name)

    def decide(self, now: Now, with_pass: bool = True) -> Decisions:
        """Works out all that follows from the inputs so far, and from the time."""
        world = self._begin(now, CONTROLLER)
        timekeeping.follow_wall_clock(world)
        if world.learning.unapplied and world.node_table.deferred:
            job_review.settle(world, with_pass=False)  # what a job has yet to adopt would be stopped as unknown
        owed_releases.note_owed_releases(world)
        sessions.answer_deferred(world)
        provisioning.follow_templates(world)
        job_review.settle(world, with_pass)
        cron.start_due_runs(world)
        while world.reviews:  # a new run may end at once, with another queued behind it
            job_review.settle(world, with_pass)
            cron.start_due_runs(world)
        if world.learning.is_summary_due:
            doubts.summarize(world)
        if provisioning.request_and_release(world, with_pass):
            job_review.settle(world)
            provisioning.note_use(world)
        _raise_alerts(world)
        calls = world.filter_calls.take_changes()
        decided = world.empty_outbox()
        questions = world.pending_checks.take_unsent()
        return Decisions(decided.changes, decided.orders, calls.started, calls.canceled, decided.wants_scan, questions)

    def seconds_to_next_timer(self, now: Now) -> float | None:
        world = self._world
        dues = (world.reviews.timers.earliest(), world.alerts.estimates.earliest(), world.provisioning.review_at)
        wall_dues = (
            world.reviews.wall_timers.earliest(),
            world.schedules.next_times.earliest(),
            availability.next_change(world),
            world.alerts.next_deadline,
        )
        waits = [due - now.monotonic for due in dues if due is not None]
        waits += [node.awaited_until - now.monotonic for node in world.nodes.values() if node.awaited_until]
        waits += [min(wall_due - now.wall, _WALL_CLOCK_CHECK) for wall_due in wall_dues if wall_due is not None]
        return max(min(waits), 0.0) if waits else None

    def next_prune(self) -> float | None:
        """Returns the monotonic time after which a look at the folder could remove something."""
        since = self._world.folder.missing_since.values()
        return min(since) + self._world.cluster.prune_delay if since else None

    def _begin(self, now: Now, cause: str) -> World:
        self._world = self._world.at(now, cause)
        return self._world

    def _widen_scope(self, names: list[str]) -> None:
        world = self._world
        while names and world.mode.scope is not None:
            name = names.pop()
            world.mode.scope.add(name)
            for job in (world.jobs[job_id] for job_id in world.job_table.runs_of(name)):
                job.request_review()
                names += [parent for parent in job.spec.depends_on if parent not in world.mode.scope]


def _raise_alerts(world: World) -> None:
    for job_id in world.reviews.unsaved:
        job = world.jobs[job_id]
        with Blame("Job", job_id):
            if job.spec.deadline or job.record.deadline:
                deadlines.note_reviewed(world, job)
            estimates.note_reviewed(world, job)
    deadlines.judge_due(world)
    estimates.update_due(world)
    notices.raise_for_events(world)
