"""What the command line and the API ask of a controller, and its replies. The JSON of `PublicCommand` is public.

A controller of an earlier release refuses a key that it does not know. So a command that gains a field needs
`omit_defaults=True`, which sends the field only when it is used.
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from orchestrator.model.backups import BackupStatus
from orchestrator.model.checkouts import Blobs
from orchestrator.model.diagnostics import Diagnostic
from orchestrator.model.errors import HTTP_STATUSES, ErrorCode, Problem
from orchestrator.model.folder import Step
from orchestrator.model.protocol.messages import CheckFiles
from orchestrator.model.records.removals import Removal
from orchestrator.model.spec.specs import Document
from orchestrator.model.targets import Target

LONGEST_LIFETIME = 1e10  # of a token
LONGEST_KEY = 200  # of idempotency

_MOST_LOG_ENDS = 1000
_Whole = Annotated[int, Meta(ge=0, lt=2**62)]
_Lifetime = Annotated[float, Meta(gt=0, le=LONGEST_LIFETIME)]
_UserName = Annotated[str, Meta(min_length=1, max_length=256)]

QueryArgument = int | float | str | None


class SubmittedManifest(Struct, frozen=True):
    """A valid manifest and where it was found."""

    document: Document
    folder: str
    file: str | None = None
    commit: str | None = None
    blobs: Blobs = {}
    has_base: bool = False  # it has been merged with a file that it extends
    has_settings: bool = False  # `--set` has changed it


class Command(Struct, frozen=True, tag=True, rename="camel", forbid_unknown_fields=True, kw_only=True):
    is_checked: bool = False  # the sender has validated it, which an administrator is trusted to have done


class RunJobs(Command, frozen=True, omit_defaults=True):
    manifests: list[SubmittedManifest] = field(name="offers")
    rerun: bool = False
    outdated: bool = False


class Follow(Command, frozen=True):
    """Has the controller of another `run` see to these jobs too."""

    job_ids: list[_Whole]


class Submit(Command, frozen=True, omit_defaults=True):
    manifests: list[SubmittedManifest] = field(name="offers")
    names_may_repeat: bool = False  # one that is taken gets the job's id added
    is_draft: bool = False  # the jobs stay Configuring
    scheduled_time: Annotated[float, Meta(gt=0, lt=1e11)] | None = None  # of the run that is being copied
    idempotency_key: Annotated[str, Meta(min_length=1, max_length=LONGEST_KEY)] | None = None  # for safe retries


class SubmitDraft(Command, frozen=True):
    target: Target


class AddTask(Command, frozen=True):
    """Adds a task, whose name may be missing or taken. Each of `parents` stands for every task of that name."""

    target: Target
    task: Document
    parents: list[str] = []


class EditTask(AddTask, frozen=True):
    """Replaces a task, which keeps its id. With no name it keeps its name too, and with `keeps_parents` its parents."""

    task_id: _Whole = 0
    keeps_parents: bool = True


class Cancel(Command, frozen=True):
    target: Target
    mode: Literal["plain", "force", "graceful"] = "plain"
    message: str = ""


class Finish(Command, frozen=True, omit_defaults=True):
    target: Target
    message: str = ""


class Requeue(Command, frozen=True, omit_defaults=True):
    target: Target
    alike: bool = False  # with the target, all of its task's sub-tasks that failed in the same way
    keep_hold: bool = False  # a job that is held stays so


class Rerun(Command, frozen=True, omit_defaults=True):
    target: Target
    outdated: bool = False
    dry_run: bool = False


class Check(Command, frozen=True):
    """Looks at the inputs and outputs of a job's finished work."""

    target: Target


class Hold(Command, frozen=True):
    target: Target
    until: str | None = None


class Resume(Command, frozen=True, omit_defaults=True):
    target: Target
    only_if_held: bool = False  # a job that was canceled is left as it is


class Modify(Command, frozen=True):
    target: Target
    fields: dict[str, Any] = {}
    tasks: list[Document] = []
    progress: Annotated[int, Meta(ge=0, le=100)] | None = None
    message: str | None = None
    add_excluded: list[str] = []
    remove_excluded: list[str] = []
    clear_excluded: bool = False
    labels: dict[str, str] = {}


class SetNodeState(Command, frozen=True, omit_defaults=True):
    names: list[str]
    state: Literal["Online", "Offline", "Forced"]
    duration: str | None = field(name="for", default=None)  # how long the nodes stay offline


class Recover(Command, frozen=True):
    """Ends the recovery hold."""


class Sync(Command, frozen=True, omit_defaults=True):
    """Scans the folder now. With `confirm`, held removals go ahead."""

    confirm: bool = False
    removals: list[Removal] | None = None  # all that the sender agrees to; if more would happen, nothing does

    def __post_init__(self) -> None:
        if self.removals is not None and not self.confirm:
            raise ValueError("removals needs confirm")


class Explain(Command, frozen=True):
    job: str


class Invite(Command, frozen=True, omit_defaults=True):
    node: str
    addresses: list[str] = []  # besides the controller's own


class ListInvitations(Command, frozen=True):
    pass


class RevokeInvitation(Command, frozen=True):
    """Revokes every invitation that has been made for a name, or only the one with this id."""

    node: str
    id: str | None = None
    unseen: bool = False  # the name need have no invitation on record


class TestChannel(Command, frozen=True):
    """Sends a test message through one of the Cluster's channels."""

    channel: str
    to: list[str] = []


class Query(Command, frozen=True):
    """Asks one of the queries of `store/remote.py`, for someone who cannot open the store."""

    name: str
    arguments: list[QueryArgument]


class GetLog(Command, frozen=True):
    job_id: _Whole
    task_id: _Whole
    subtask: _Whole
    number: _Whole
    stream: Literal["stdout", "stderr"]
    offset: _Whole
    length: _Whole


class GetLogEnds(Command, frozen=True):
    """Asks for the last bytes of some attempts' logs. All are of one task's sub-tasks from `first` to `last`."""

    job_id: _Whole
    task_id: _Whole
    first: _Whole
    last: _Whole
    attempt_ids: Annotated[list[_Whole], Meta(max_length=_MOST_LOG_ENDS)]
    stream: Literal["stdout", "stderr"]
    length: _Whole

    def __post_init__(self) -> None:
        if self.last - self.first >= _MOST_LOG_ENDS:
            raise ValueError("too many sub-tasks")


class AskNode(Command, frozen=True):
    """Passes one order to check files on to a node, for `plan`, which saves nothing of the answer."""

    node: str
    is_remote: bool
    order: CheckFiles


class Plan(Command, frozen=True):
    """Asks what a pass over a folder on the controller's machine would do. It changes nothing."""

    folder: str


class Diagnose(Command, frozen=True):
    """Has the controller inspect its nodes and try its channels, for `doctor`. It changes nothing."""


class Status(Command, frozen=True):
    token_lifetime: _Lifetime | None = None  # asks for a link to the dashboard


class CreateToken(Command, frozen=True):
    name: str
    user: _UserName | None = None  # by default, whoever asks
    is_read_only: bool = False
    lifetime: _Lifetime | None = None


class ListTokens(Command, frozen=True):
    user: _UserName | None = None


class RevokeToken(Command, frozen=True):
    name: str
    user: _UserName | None = None


JobChange = SubmitDraft | AddTask | EditTask | Cancel | Finish | Requeue | Rerun | Hold | Resume | Modify
JobCommand = RunJobs | Follow | Submit | JobChange | SetNodeState | Recover
_Administration = SetNodeState | Sync | Recover | RevokeInvitation
PublicCommand = Submit | Cancel | Finish | Requeue | Rerun | Check | Hold | Resume | Modify | _Administration
InvitationCommand = Invite | ListInvitations | RevokeInvitation
# These are not public: if a token could make another, revoking it would not end its use.
TokenCommand = CreateToken | ListTokens | RevokeToken
# These change nothing, and tell only what the user may see. They are safe to repeat, and open to a read-only token.
Read = Status | Explain | Query | GetLog | GetLogEnds | ListTokens | ListInvitations
Request = JobCommand | TokenCommand | Read | Diagnose | Plan | Check | AskNode | Sync | InvitationCommand | TestChannel


class FilesReport(Struct, rename="camel"):
    """What a look at a job's files came to. The numbers count sub-tasks."""

    checked: int = 0
    differing: int = 0  # an input has changed, or an output is gone
    newly_outdated: int = 0  # those of them whose files did not differ at the last check
    current_again: int = 0  # their files differed at the last check, and no longer do
    outdated: int = 0  # in the whole job, for any cause, and before `onChange: Rerun` has acted
    without_fingerprints: int = 0  # they finished before an input of theirs was declared
    unchecked: int = 0
    problems: list[str] = []
    summary: str = ""


TEMPORARY_NEEDED = "TemporaryNeeded"  # the reason of a `WouldRun` that only makes temporary outputs again


class WouldRun(Struct, frozen=True):
    """Sub-tasks of one task that a rerun would queue for the same reason."""

    task: str
    indexes: str
    count: int
    reason: str


class Reply(Struct, frozen=True, rename="camel"):
    job_ids: list[int] = []
    messages: list[str] = []
    is_submission: bool = False  # the job had been refused, and goes to admission again
    task_id: int | None = None  # of one that was added
    is_unchanged: bool = False  # there was nothing for the command to do
    files: FilesReport | UnsetType = UNSET  # for a `Check`
    would_run: list[WouldRun] | UnsetType = UNSET  # for a dry run


class PlanReply(Struct, frozen=True):
    steps: list[Step]
    diagnostics: list[Diagnostic]
    notice: str
    notes: dict[str, list[str]]  # about their files, by the jobs' names


class Refusal(Struct, frozen=True):
    """The answer to a request that was not carried out."""

    message: str
    remedy: str
    code: ErrorCode
    diagnostics: list[Problem] | UnsetType = UNSET  # of a manifest that is not valid

    @property
    def status(self) -> int:
        return HTTP_STATUSES[self.code]


class ChannelStatus(Struct, frozen=True):
    """How a channel is doing. Only administrators are told more than its name and kind."""

    name: str
    kind: str
    waiting: int | None = None  # notices
    oldest_time: float | None = None  # of those
    failing_since: float | None = None
    error: str = ""


class ControllerStatus(Struct, frozen=True):
    pid: int
    folder: str | None
    started_at: float
    health_error: str = field(name="trouble")
    address: str | None = None  # where nodes join
    dashboard: str | None = None
    channels: list[ChannelStatus] = []
    backup: BackupStatus | None = None
    version: str = ""  # empty in the first release, like the rest
    # What a command on another machine cannot find out by itself:
    state_dir: str = ""
    host: str = ""
    time: float = 0
    user: str = ""  # who asked
