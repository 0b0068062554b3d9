"""`import` and `export`: jobs into and out of other forms."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator.cli.options import Parsed, complete_job, open_reader, state_option
from orchestrator.cli.output import complain, print_as_is, print_data, print_items
from orchestrator.model.errors import UserError, no_such_task
from orchestrator.model.folder import object_key
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.hpc_names import GIVEN_NAME, given_name
from orchestrator.model.spec.item_types import as_written
from orchestrator.model.spec.specs import INHERITED_FIELDS, SHEETS, Document, tasks_needed_by, without_sheets
from orchestrator.model.spec.systems import System
from orchestrator.model.targets import Target, parse_target
from orchestrator.store.reader import Reader
from orchestrator.views.formats import as_yaml
from orchestrator.views.jobs import email_channel_of, find_job, name_of_job
from orchestrator.views.manifests import present_manifest
from orchestrator.views.revisions import manifest_at

if TYPE_CHECKING:
    from orchestrator.hpcpack.elements import Element

_WARNINGS_SHOWN = 200  # of one file


def _format_option(*formats: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    choice = click.Choice(formats, case_sensitive=False)
    return click.option("--format", "-o", "--output", "output", type=choice, default="yaml", help="How to print it.")


@click.command("import")
@click.argument(
    "paths", metavar="FILE.xml...", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False)
)
@click.option(
    "--os",
    "system",
    type=click.Choice(["Linux", "Windows"], case_sensitive=False),
    default="Linux",
    help="The system on which the jobs are to run. With Windows, their commands go to cmd.",
)
@_format_option("yaml", "json")
@state_option
def import_(paths: tuple[str, ...], system: str, output: str, state_dir: Path) -> None:
    """Print HPC Pack's job, task or job template XML as manifests."""
    documents: dict[str, Document] = {}
    failures = 0
    for path in paths:
        try:
            document = _imported(state_dir, path, System(system))
        except UserError as error:
            complain(error.message, error.remedy)
            failures += 1
            continue
        kind = document["kind"]
        metadata = document["metadata"]
        if object_key(kind, metadata["name"]) in documents:
            name = next(name for n in count(2) if object_key(kind, name := f"{metadata['name']}-{n}") not in documents)
            complain(f"{path}: an earlier file has the same name, so this {kind} is named {name}", severity="warning")
            metadata |= {"name": name, "labels": metadata.get("labels", {}) | {GIVEN_NAME: given_name(metadata)}}
        documents[object_key(kind, metadata["name"])] = document
    if failures:
        sys.exit(1)  # with nothing printed, so that no script keeps half of it
    if output == "yaml":
        print_as_is(["---\n".join(map(as_yaml, documents.values()))])
    else:
        print_items(documents.values(), output)


def is_xml(path: str) -> bool:
    return path.lower().endswith(".xml")


def read_element(path: str) -> "Element":
    from orchestrator.hpcpack.xml_files import read_xml

    try:
        with click.open_file(path, "rb") as stream:
            return read_xml("<stdin>" if path == "-" else path, stream)
    except OSError as error:
        raise UserError(f'"{path}" cannot be read: {error.strerror}', "check the path and its permissions") from None


def read_job_element(path: str) -> "Element":
    element = read_element(path)
    if element.tag == "JobTemplate":
        raise UserError(f"{path} is a job template, not a job", "import it into the watched folder")
    return element


def job_from_xml(reader: Reader, path: str) -> Document:
    from orchestrator.hpcpack.importing import job_document
    from orchestrator.hpcpack.stored import parent_to_wait_for
    from orchestrator.hpcpack.submitting import system_of_new_jobs

    element = read_job_element(path)
    name_of_parent = partial(parent_to_wait_for, reader, element)
    system = system_of_new_jobs(reader)
    document = job_document(element, name_of_parent, Path(path).stem, False, email_channel_of(reader), system)
    print_warnings(element.warnings)
    return document


def print_warnings(warnings: list[str]) -> None:
    for warning in warnings[:_WARNINGS_SHOWN]:
        complain(warning, severity="warning")
    if len(warnings) > _WARNINGS_SHOWN:
        complain(f"and {len(warnings) - _WARNINGS_SHOWN:,} more", severity="warning")


def _imported(state_dir: Path, path: str, system: System) -> Document:
    from orchestrator.hpcpack.importing import job_document, tidied
    from orchestrator.hpcpack.templates import template_document

    element = read_element(path)
    if element.tag == "JobTemplate":
        document = template_document(element, Path(path).stem)
    else:
        name_of_parent = partial(_parent_here, state_dir, element)
        email_channel = _email_channel_here(state_dir)
        document = tidied(job_document(element, name_of_parent, Path(path).stem, False, email_channel, system))
    print_warnings(element.warnings)
    return document


def _email_channel_here(state_dir: Path) -> str | None:
    with suppress(UserError):  # `import` needs no state
        return email_channel_of(open_reader(state_dir))
    return None


def _parent_here(state_dir: Path, element: "Element", parent_id: int) -> str | None:
    """Finds the name of a parent job in this cluster.

    Another cluster's ids mean nothing here, so only a job that this one exported keeps its parents.
    """
    from orchestrator.hpcpack.stored import was_exported_here

    with suppress(UserError):
        if was_exported_here(reader := open_reader(state_dir), element):
            return name_of_job(reader, parent_id)
    return None


@click.command()
@click.argument(
    "target", metavar="JOB[/TASK]", required=False, type=Parsed("job", parse_target), shell_complete=complete_job
)
@click.option("--swf", is_flag=True, help="Print the history of all jobs instead, as a trace for `simulate`.")
@click.option(
    "--revision",
    type=click.IntRange(1, 10**15),
    metavar="N",
    help="Print the manifest that was in force at this revision. `get revisions JOB` lists them.",
)
@_format_option("yaml", "json", "xml")
@state_option
def export(target: Target | None, swf: bool, revision: int | None, output: str, state_dir: Path) -> None:
    """Print the manifest of a JOB or a JOB/TASK, its XML for HPC Pack, or the history as a trace."""
    if swf and (target or revision or output != "yaml"):
        raise click.UsageError("--swf prints the whole history, so it takes no JOB, --revision or --format")
    if target is None and not swf:
        raise click.UsageError("name the job: orchestrator export JOB")
    reader = open_reader(state_dir)
    if target is None:
        _print_trace(reader)
        return
    job, document = manifest_of(reader, target, revision, with_sheets=output != "json")
    if output != "xml":
        print_data(without_sheets(as_written(document) if output == "yaml" else document), output)
        return
    from orchestrator.hpcpack.exporting import job_element, lone_task_element
    from orchestrator.hpcpack.losses import export_warnings
    from orchestrator.hpcpack.stored import run_of
    from orchestrator.hpcpack.xml_files import write_xml

    run = run_of(reader, job)
    spec = document["spec"]
    if target.task is None:
        xml = write_xml(job_element(document, run))
    else:
        number = next(task.record.id for task in reader.tasks(job.id) if task.record.name == target.task)
        xml = write_xml(lone_task_element(spec, spec["tasks"][0], number, run))
        inherited = {field: spec[field] for field in ("tasks", "env", SHEETS, *INHERITED_FIELDS) if field in spec}
        document = document | {"spec": inherited | {"failDependentTasks": False}}
    click.echo(xml, nl=False)
    print_warnings(export_warnings(document, xml, partial(name_of_job, reader), run.timezone, run.email_channel))


def _print_trace(reader: Reader) -> None:
    from orchestrator.views.workload import jobs_that_ran, trace_lines

    jobs = jobs_that_ran(reader)
    if not jobs:
        raise UserError(
            "the history holds no job that has run and ended", "see what there is with: orchestrator get jobs"
        )
    cores = sum(node.size.cores for node in reader.nodes())
    print_as_is(f"{line}\n" for line in trace_lines(jobs, cores))


def manifest_of(
    reader: Reader, target: Target, revision: int | None = None, with_sheets: bool = True
) -> tuple[JobRecord, Document]:
    """Returns a job and its manifest: as it was in force at a revision, or else as declared and overridden now.

    A cancel, hold or finish is left out, since it belongs to one run.
    """
    if target.names_subtasks:
        raise click.UsageError("name a JOB or a JOB/TASK, not a sub-task")
    job = find_job(reader, target.job)
    document = present_manifest(reader, job) if revision is None else manifest_at(reader, job, revision, with_sheets)
    spec = dict(document["spec"])
    if target.task is not None:
        tasks = {task["name"]: task for task in spec["tasks"]}
        if target.task not in tasks:
            raise no_such_task(job.name, target.task, tasks)
        if needed := tasks_needed_by(tasks[target.task], spec):
            message = f"{target.task} cannot stand alone, as it takes its items or a list from the task {needed[0]}"
            raise UserError(message, f"name the whole job, {job.name}")
        spec["tasks"] = [{field: value for field, value in tasks[target.task].items() if field != "dependsOn"}]
    return job, document | {"spec": spec}
