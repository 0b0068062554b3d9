"""The command group, and the turning of errors into messages and exit statuses."""

import atexit
import gc
import io
import os
import sqlite3
import sys
from importlib import import_module

import click

from orchestrator.cli.output import complain
from orchestrator.model.errors import NoController, UserError
from orchestrator.model.faults import internal_error
from orchestrator.store.damage import REMEDY, is_damage

# Each command, after the module that holds it. Only the one that is used is imported.
_SECTIONS = {
    "Write jobs": "authoring.init authoring.validate authoring.expand plan.plan",
    "Run them": "run.run serve.serve serve.sync serve.prune submit.submit submit.copy",
    "Look at them": "status.status get.get describe.describe explain.explain logs.logs wait.wait report.report "
    "convert.export",
    "Change them": "control.cancel control.finish control.requeue check.check control.rerun control.hold "
    "control.resume control.modify",
    "Work from another machine": "login.login login.logout",
    "Move from HPC Pack": "convert.import_ hpc.group.hpc",
    "Manage the cluster": "doctor.command.doctor node.node notify.notify token.token backup.backup "
    "backup.restore recover.recover simulating.command.simulate",
}
_PLACES = {place.rpartition(".")[2].rstrip("_"): place for places in _SECTIONS.values() for place in places.split()}


def _load(place: str) -> click.Command:
    module, _, name = place.rpartition(".")
    command: click.Command = getattr(import_module(f"orchestrator.cli.{module}"), name)
    return command


def _first_sentence(command: click.Command) -> str:
    """The first sentence of the command's help, however long it is. The formatter wraps it."""
    return command.get_short_help_str(limit=sys.maxsize)


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_PLACES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        # For an unknown name all are loaded, since click suggests among those that it has.
        places = [_PLACES[name]] if name in _PLACES else list(_PLACES.values())
        for place in places:
            self.add_command(_load(place))
        return super().get_command(ctx, name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, places in _SECTIONS.items():
            with formatter.section(title):
                commands = map(_load, places.split())
                formatter.write_dl([(f"{command.name:8}", _first_sentence(command)) for command in commands])


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="orchestrator")
def orchestrator() -> None:
    """Run batch jobs that are declared in YAML. Start with: orchestrator init"""


def main() -> None:
    atexit.register(gc.freeze)  # or the interpreter would search everything for cycles on its way out
    if sys.platform == "win32":
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # or a file or a pipe would get the machine's code page
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        # On Windows click expands *, ~ and %NAME% as a shell would. In a task's command they are not ours to expand.
        orchestrator(prog_name="orchestrator", windows_expand_args=sys.argv[1:2] in (["validate"], ["import"]))
    except UserError as error:
        complain(error.message, error.remedy)
        sys.exit(3 if isinstance(error, NoController) else 1)
    except sqlite3.Error as error:
        if is_damage(error):
            complain(f"the state's database is damaged ({error})", REMEDY)
        else:
            complain(f"cannot use the state: {error}", "check the state folder, its permissions and its disk")
        sys.exit(1)
    except OSError as error:
        complain(f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
    except UnicodeEncodeError:
        complain("an argument or path is not UTF-8 text", "rename it, or check your locale")
        sys.exit(1)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        complain(
            internal_error(error).message, "this is a fault in orchestrator, so please report it with the lines above"
        )
        sys.exit(1)
