"""`submit` and `copy`: jobs that have no watched file."""

import os
import time
from pathlib import Path
from typing import NoReturn

import click
from msgspec.structs import replace

from orchestrator.cli import client
from orchestrator.cli.convert import is_xml, job_from_xml, manifest_of
from orchestrator.cli.options import (
    Parsed,
    job_folder_option,
    open_reader,
    output_option,
    state_option,
    target_argument,
)
from orchestrator.cli.output import complain, print_items
from orchestrator.cli.settings import parse_settings, set_option
from orchestrator.cli.verdicts import once_admitted_or_refused, report_verdicts
from orchestrator.manifest.composing import command_job, renamed, with_templating
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import LONGEST_KEY, Submit, SubmittedManifest
from orchestrator.model.spec.frame_lists import looks_like_count
from orchestrator.model.spec.sweeps import parse_sweep
from orchestrator.model.targets import Target
from orchestrator.model.values import parse_new_priority
from orchestrator.transport.places import path_on_cluster
from orchestrator.views.jobs import job_view
from orchestrator.views.manifests import copy_of

_HAS_COMMAND = "orchestrator.has_command"


class _CommandAfterDashes(click.Command):
    """Notes whether `--` was given. It tells a command from a file, but click drops it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_HAS_COMMAND] = "--" in args
        return super().parse_args(ctx, args)


def _check_key(key: str) -> None:
    if not 1 <= len(key) <= LONGEST_KEY:
        raise UserError("the key is empty or too long", f"give 1 to {LONGEST_KEY} characters")


@click.command(cls=_CommandAfterDashes)
@click.argument("words", metavar="FILE | -- COMMAND", nargs=-1, required=True)
@click.option("--name", help="The job's name. Default for a command: job-ID.")
@click.option("--sweep", type=Parsed("range", parse_sweep, keep=True), help="Run the command for each index: 1-100.")
@click.option("--cores", type=click.IntRange(1, 10**9), metavar="N", help="Cores for each sub-task of the command.")
@click.option("--priority", type=Parsed("priority", parse_new_priority, keep=True), help="Such as Highest or 2500.")
@job_folder_option
@click.option(
    "--idempotency-key",
    "key",
    type=Parsed("key", _check_key, keep=True),
    help="If you have already submitted with this key, print those jobs' ids and make no more.",
)
@set_option
@output_option
@state_option
def submit(
    words: tuple[str, ...],
    name: str | None,
    sweep: str | None,
    cores: int | None,
    priority: str | None,
    folder: str | None,
    key: str | None,
    settings: tuple[str, ...],
    output: str,
    state_dir: Path,
) -> None:
    """Queue a job that has no watched file, and print its id.

    A command of one word is given to the shell. One of several words is run directly.

    \b
      orchestrator submit job.yaml
      orchestrator submit job.yaml --name seed-7 --set vars.seed=7
      orchestrator submit from-hpc-pack.xml
      orchestrator submit --sweep 1-100 -- 'render --frame * > frame-***.log'
    """
    from orchestrator.cli.loading import load_for_submission
    from orchestrator.manifest.fragments import validated

    changes = parse_settings([*settings, f"priority={priority}"] if priority else settings)
    if click.get_current_context().meta[_HAS_COMMAND]:
        command = words[0] if len(words) == 1 else list(words)
        document = command_job(name or "job", command, {"sweep": sweep, "cores": cores}, {})
        if any({"sweep", "vars"}.intersection(change.field.split(".")) for change in changes):
            document = with_templating(document)
        document = validated(document, settings=changes)
        if sweep and looks_like_count(sweep):
            complain(f"--sweep {sweep} is one frame, and not a count", f"for that many, write 1-{sweep}", "warning")
        if not name:
            document |= {"metadata": {}}
        manifests = [SubmittedManifest(document, folder or path_on_cluster("."))]
    elif len(words) > 1 or sweep or cores:
        raise click.UsageError("give one file, or put -- before a command")
    elif is_xml(words[0]):
        document = job_from_xml(open_reader(state_dir), words[0])
        if name or changes:
            document = validated(renamed(document, name) if name else document, settings=changes)
        manifests = [SubmittedManifest(document, folder or path_on_cluster(os.path.dirname(os.path.abspath(words[0]))))]
        _submit(state_dir, Submit(manifests, names_may_repeat=not name, idempotency_key=key), output)
    else:
        manifests = load_for_submission(words, state_dir, changes, folder)
        if any(submitted.document["kind"] != "Job" for submitted in manifests):
            raise UserError("only jobs can be submitted", "put other manifests in the watched folder")
        if name and len(manifests) > 1:
            raise UserError(f"{words[0]} holds several jobs, so --name cannot apply")
        if name:
            only = manifests[0]
            manifests = [replace(only, document=validated(renamed(only.document, name)), file=None)]
    _submit(state_dir, Submit(manifests, idempotency_key=key), output)


@click.command()
@target_argument
@click.option("--name", required=True, help="The new job's name.")
@set_option
@output_option
@state_option
def copy(target: Target, name: str, settings: tuple[str, ...], output: str, state_dir: Path) -> None:
    """Run a JOB or JOB/TASK again as a new job, as it is or changed."""
    from orchestrator.manifest.fragments import validated

    job, document = manifest_of(open_reader(state_dir), target)
    document, scheduled_time = copy_of(job, document, time.time())
    document = validated(renamed(document, name), settings=parse_settings(settings, prefers_task=bool(target.task)))
    submitted = SubmittedManifest(document, job.source.folder, None, job.source.commit)
    _submit(state_dir, Submit([submitted], scheduled_time=scheduled_time), output)


def _submit(state_dir: Path, command: Submit, output: str) -> NoReturn:
    job_ids = client.send(state_dir, command).job_ids
    if output == "table":
        click.echo("\n".join(map(str, job_ids)))
    records = once_admitted_or_refused(state_dir, job_ids)
    if output != "table":
        reader = open_reader(state_dir)
        print_items((job_view(reader, record) for record in records), output)
    report_verdicts(records)
