"""The part of `plan` that says what a check of the jobs' files would outdate."""

import asyncio
import posixpath
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from orchestrator.controller.files.batches import NodeBatch
from orchestrator.controller.files.checker import find_out
from orchestrator.controller.files.lone_runner import lone_runner
from orchestrator.controller.loop import now
from orchestrator.core.engine import Core
from orchestrator.model.errors import UserError
from orchestrator.model.folder import FolderView, Step
from orchestrator.model.protocol.commands import AskNode
from orchestrator.model.protocol.messages import CheckFiles, FilesChecked
from orchestrator.model.records.file_questions import FilesQuestion, Findings, NodeRef
from orchestrator.model.records.jobs import Origin
from orchestrator.model.spec.task_files import file_texts
from orchestrator.store.reader import Reader

AskController = Callable[[AskNode], FilesChecked]


def plan_checks(
    core: Core, reader: Reader, view: FolderView, ask_controller: AskController | None
) -> tuple[list[Step], dict[str, list[str]]]:
    """Checks the folder's jobs as a core that is to be thrown away has them. Returns steps, and notes by job."""
    questions = {}
    notes: defaultdict[str, list[str]] = defaultdict(list)
    for name, folder in _jobs_with_files(view):
        with suppress(UserError):  # it has been refused, or is quarantined
            notes[name] += _follow_manifest(core, reader, name, folder)
            if question := core.files_question(now(), name, "root"):
                questions[name] = question
                if (own := question.tasks[0].definition.folder) != folder:
                    notes[name].append(f"its files were looked for in {own}, where it ran, and not in {folder}")
    steps = []
    answers = asyncio.run(_find_out_all(list(questions.values()), reader, ask_controller)) if questions else []
    for name, findings in zip(questions, answers, strict=True):
        report = core.files_seen(now(), findings)
        notes[name] += report.problems
        if report.newly_outdated:
            steps.append(Step("outdate", "Job", name, f"{report.summary}; `run` or `check` will record that"))
        elif report.current_again:
            notes[name].append(f"{report.summary}; `run` or `check` will record that")
        notes[name] += core.preview_consequences(now(), findings)
    return steps, notes


def _jobs_with_files(view: FolderView) -> list[tuple[str, str]]:
    """Returns the name of each job that has inputs or outputs, and the folder of its manifest."""
    folders = {
        manifest.name: posixpath.dirname(file.path)
        for file in view.files.values()
        for manifest in file.manifests
        if manifest.kind == "Job" and any(map(file_texts, manifest.document["spec"]["tasks"]))
    }
    return sorted(folders.items())


def _follow_manifest(core: Core, reader: Reader, name: str, folder: str) -> list[str]:
    """Moves a job whose manifest has been moved or copied, if `run` would. Returns a note if it has."""
    stored = reader.newest_run(name)
    if stored and stored.source.origin is Origin.RUN and core.preview_move(now(), name, folder):
        return [
            f"it ran in {stored.source.folder}; `run` would move it to {folder}, so its files were looked for there"
        ]
    return []


async def _find_out_all(
    questions: list[FilesQuestion], reader: Reader, ask_controller: AskController | None
) -> list[Findings]:
    async def read(query: Callable[[Reader], list[NodeBatch]]) -> list[NodeBatch]:
        return query(reader)

    async def through_controller(node: NodeRef, order: CheckFiles) -> FilesChecked:
        assert ask_controller
        return await asyncio.to_thread(ask_controller, AskNode(node.name, node.is_remote, order))

    if ask_controller:
        return [await find_out(question, read, through_controller) for question in questions]
    async with lone_runner() as ask:
        return [await find_out(question, read, ask) for question in questions]
