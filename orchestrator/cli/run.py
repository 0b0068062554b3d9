"""`run`: runs jobs to their end."""

import sys
from pathlib import Path

import click

from orchestrator.cli.options import cores_option, job_folder_option, open_reader, output_option, state_option
from orchestrator.cli.output import print_items
from orchestrator.cli.settings import parse_settings, set_option
from orchestrator.model.errors import UserError
from orchestrator.model.states import State
from orchestrator.views.jobs import job_view


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False))
@cores_option
@click.option("--rerun", is_flag=True, help="Run everything afresh, even what has succeeded.")
@click.option("--outdated", is_flag=True, help="Also run the finished work that is outdated, and what is downstream.")
@job_folder_option
@set_option
@output_option
@state_option
def run(
    paths: tuple[str, ...],
    cores: int | None,
    rerun: bool,
    outdated: bool,
    folder: str | None,
    settings: tuple[str, ...],
    output: str,
    state_dir: Path,
) -> None:
    """Run jobs to their end. Run again, it does only what has not succeeded.

    It uses the running controller, or else one of its own. Ctrl-C cancels the jobs, and a second Ctrl-C kills their
    tasks at once.
    """
    from orchestrator.cli.following import follower_for
    from orchestrator.model.protocol.commands import RunJobs

    with follower_for(state_dir, cores) as follower:
        from orchestrator.cli.loading import load_for_submission  # slow, so a runner starts meanwhile
        from orchestrator.cli.summary import print_summary

        manifests = load_for_submission(paths, state_dir, parse_settings(settings), folder)
        if not any(submitted.document["kind"] == "Job" for submitted in manifests):
            raise UserError("these files hold no job", "`orchestrator init` writes one")
        jobs = follower.run(RunJobs(manifests, rerun, outdated))
    reader = open_reader(state_dir)
    arguments = [*paths, *(word for setting in settings for word in ("--set", setting))]
    arguments += ["--folder", folder] if folder else []
    print_summary(reader, state_dir, jobs, follower.began, arguments)
    if output != "table":
        print_items((job_view(reader, job) for job in jobs), output)
    sys.exit(0 if all(job.state is State.FINISHED for job in jobs) else 1)
