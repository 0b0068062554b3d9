"""The part of `plan` that says what a check of the jobs' files would outdate."""

import asyncio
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
from orchestrator.model.spec.task_files import file_texts
from orchestrator.store.reader import Reader

AskController = Callable[[AskNode], FilesChecked]


def plan_checks(
    core: Core, reader: Reader, view: FolderView, ask_controller: AskController | None
) -> tuple[list[Step], dict[str, list[str]]]:
    """Checks the folder's jobs as a core that is to be thrown away has them. Returns steps, and notes by job."""
    questions = {}
    for name in _jobs_with_files(view):
        with suppress(UserError):  # it has been refused, or is quarantined
            if question := core.files_question(now(), name, "root"):
                questions[name] = question
    steps = []
    notes = {}
    answers = asyncio.run(_find_out_all(list(questions.values()), reader, ask_controller)) if questions else []
    for name, findings in zip(questions, answers, strict=True):
        report = core.files_seen(now(), findings)
        notes[name] = list(report.problems)
        if report.newly_outdated:
            steps.append(Step("outdate", "Job", name, f"{report.summary}; `run` or `check` will record that"))
        elif report.current_again:
            notes[name].append(f"{report.summary}; `run` or `check` will record that")
        notes[name] += core.preview_consequences(now(), findings)
    return steps, notes


def _jobs_with_files(view: FolderView) -> list[str]:
    jobs = (manifest for file in view.files.values() for manifest in file.manifests if manifest.kind == "Job")
    return sorted({job.name for job in jobs if any(map(file_texts, job.document["spec"]["tasks"]))})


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
