"""What attempts ran. An attempt stores little, and the rest is worked out from its job's revision when it is read."""

import posixpath
from functools import cache
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from orchestrator.model.errors import UserError
from orchestrator.model.records.jobs import Attempt, JobRecord
from orchestrator.model.records.revisions import RevisedManifest
from orchestrator.model.spec.containers import Container
from orchestrator.model.spec.home_paths import starts_at_home
from orchestrator.model.spec.lookups import lists_read
from orchestrator.model.spec.specs import Document, Program
from orchestrator.model.spec.systems import System, is_windows_path
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer
from orchestrator.views.requests import RequestView, TaskRequests, spec_without_rows
from orchestrator.views.subtasks import AttemptView, attempt_view
from orchestrator.views.tasks import TaskView

if TYPE_CHECKING:
    from orchestrator.placeholders.program import CompiledProgram

_MOST_OUTPUTS_OF_CHUNK = 100  # that are previewed, since each is read from its node


class Invocation(Answer):
    """What a node was told to run. None stands for what is not known."""

    command: str | list[str] | None = None
    shell: list[str] | None = None  # None too for a command that is a list of words
    folder: str | None = None
    env: dict[str, str] | None = None  # the manifest's, and never the inherited environment
    vars: dict[str, Any] | None = None  # those that the task reads
    values: dict[str, str] | None = None  # variables that the command refers to
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    wrapper: list[str] | None = None
    secrets: dict[str, str] | None = None  # the path of each one's file
    scratch: bool | None = None
    container: Container | None = None  # None too if it had none


class AttemptDetails(AttemptView):
    """An attempt with what it ran. It has the fields of an `Invocation`."""

    command: str | list[str] | None
    shell: list[str] | None
    folder: str | None
    env: dict[str, str] | None
    vars: dict[str, Any] | None
    values: dict[str, str] | None
    inputs: list[str] | None
    outputs: list[str] | None
    wrapper: list[str] | None
    secrets: dict[str, str] | None
    scratch: bool | None
    container: Container | None
    os: System  # of its node
    item: Any
    revision: int | None
    commit: str | None
    dirty: bool | None
    request: RequestView | None  # only if its task's is an expression


class AttemptHistory:
    """Describes the attempts of one job, and reads each revision that they need only once."""

    def __init__(self, reader: Reader, job: JobRecord) -> None:
        self._manifest_at = cache(lambda revision: reader.revised_manifest(job.id, revision, False))

    def details(self, task: TaskView, attempt: Attempt) -> AttemptDetails:
        revised = self._manifest_at(attempt.job_revision) if attempt.job_revision else None
        return AttemptDetails(
            **asdict(attempt_view(task, attempt)),
            **asdict(invocation_of(task, attempt, revised) if revised else Invocation()),
            os=System.WINDOWS if attempt.windows_encoding else System.LINUX,
            item=_item_of(task, attempt) if task.is_sweep else None,
            revision=attempt.job_revision or None,
            commit=attempt.commit,
            dirty=attempt.dirty,
            request=_request_of(task, attempt, revised.document["spec"]) if revised else None,
        )


def invocation_of(task: TaskView, attempt: Attempt, revised: RevisedManifest) -> Invocation:
    """Renders an attempt's command as its node did. If that fails, as it did on the node, there is no command."""
    program = _program_of(task.name, revised.document["spec"], attempt)
    index = task.stored.numbering.index(attempt.subtask)
    shell = program.shell if isinstance(program.command, str) else None
    try:
        compiled = _compiled(task, attempt, revised)
        rendered = compiled.render(index, _item_of(task, attempt), attempt.number)
        files = compiled.render_files(index, _item_of(task, attempt), attempt.number)
    except UserError:
        return Invocation(shell=shell, vars=program.vars)
    shell = rendered.shell if shell else None
    folder = revised.revision.folder
    if "workDir" in program.paths:
        is_in_home = starts_at_home(program.paths["workDir"])  # only the node knows where that is
        folder = rendered.paths["workDir"] if is_in_home else _joined(folder, rendered.paths["workDir"], attempt)
    given = attempt.as_rendered if program.lists else attempt.as_rendered or rendered
    known = Invocation(
        shell=shell,
        folder=folder,
        vars=program.vars,
        wrapper=rendered.wrapper,
        secrets=rendered.secrets,
        scratch=program.scratch,
        container=rendered.container,
    )
    if given is None:
        return known
    inputs = files.input_paths + [text for text in program.inputs if lists_read([text])]
    outputs = files.output_paths + [output.path for output in program.outputs if lists_read([output.path])]
    return replace(known, command=given.command, env=given.env, values=given.values, inputs=inputs, outputs=outputs)


def output_paths(task: TaskView, attempt: Attempt, revised: RevisedManifest) -> list[tuple[str, str]]:
    """Returns each output of an attempt as it was rendered, and as a full path, which may start with `~`.

    Outputs that use another task's lists cannot be rendered again, and are left out. So are those
    of a long chunk's later frames.
    """
    invocation = invocation_of(task, attempt, revised)
    if not invocation.outputs:
        return []
    compiled = _compiled(task, attempt, revised)
    index = task.stored.numbering.index(attempt.subtask)
    files = compiled.render_files(index, _item_of(task, attempt), attempt.number)
    outputs = list(zip(files.declared_outputs, files.output_paths, strict=True))
    return [
        (path, path if starts_at_home(declared.path) else _joined(invocation.folder or "", path, attempt))
        for declared, path in (outputs[:_MOST_OUTPUTS_OF_CHUNK] if compiled.program.is_chunked else outputs)
    ]


def _compiled(task: TaskView, attempt: Attempt, revised: RevisedManifest) -> "CompiledProgram":
    """Compiles as much of an attempt's program as can be rendered again. Raises UserError."""
    from orchestrator.placeholders.program import CompiledProgram, Setting  # it loads Jinja, which is slow

    spec = revised.document["spec"]
    program = _program_of(task.name, spec, attempt)
    setting = Setting(task.job.name, task.job.id, spec.get("run"), task.name, attempt.node, attempt.scheduled_for)
    return CompiledProgram(_without_lists(program) if program.lists else program, setting)


def _without_lists(program: Program) -> Program:
    """Returns a program without the fields that may use another task's lists, but with the files that use none."""
    paths = {name: path for name, path in program.paths.items() if name == "workDir"}
    inputs = [text for text in program.inputs if not lists_read([text])]
    outputs = [output for output in program.outputs if not lists_read([output.path])]
    return replace(program, command="", env={}, paths=paths, inputs=inputs, outputs=outputs)


def _joined(folder: str, path: str, attempt: Attempt) -> str:
    return path if attempt.windows_encoding and is_windows_path(path) else posixpath.join(folder, path)


def _program_of(name: str, spec: Document, attempt: Attempt) -> Program:
    program = spec_without_rows(_declared(name, spec), spec).program
    return program.on_windows() if attempt.windows_encoding else program


def _declared(name: str, spec: Document) -> Document:
    tasks: list[Document] = spec["tasks"]
    return next(task for task in tasks if task["name"] == name)


def _request_of(task: TaskView, attempt: Attempt, spec: Document) -> RequestView | None:
    index = task.stored.numbering.index(attempt.subtask)
    return TaskRequests(_declared(task.name, spec), spec).of_attempt(index, _item_of(task, attempt), attempt.number)


def _item_of(task: TaskView, attempt: Attempt) -> Any:
    """Returns the item that an attempt was given, or None if it did not keep one that an edit may have corrected."""
    if attempt.item is not None:
        return attempt.item
    item = task.stored.numbering.sweep_item(attempt.subtask)  # an attempt at a chunk always keeps its frames
    return None if isinstance(item, dict) else item
