"""Turns a grant into a launch for Windows: its shell, its variables, and its paths as this node reaches them.

Paths have forward slashes while they are worked out, as `node/files/` expects, and backslashes where a task sees them.
"""

import ntpath
from collections.abc import Mapping

from msgspec.structs import replace

from orchestrator.model.errors import UserError
from orchestrator.model.protocol.messages import Define, Grant, Welcome
from orchestrator.model.spec.home_paths import with_home
from orchestrator.model.spec.systems import System, mapped_if_possible, on_windows
from orchestrator.model.spec.task_files import Input, InputPath
from orchestrator.model.states import Reason
from orchestrator.node.executor import CannotLaunch, Launch
from orchestrator.node.files.paths import TaskFiles
from orchestrator.node.slots.launching import Launcher
from orchestrator.placeholders.paths import with_variables
from orchestrator.placeholders.program import CompiledProgram

_NO_FILE = "NUL"
_DEVICES = {"/dev/null": _NO_FILE, "nul": _NO_FILE, "/dev/stdout": "/dev/stdout", "/dev/stderr": "/dev/stderr"}


class _Unmapped(UserError):
    """A task has a Linux path that the node's map lacks."""


class _NotAFile(UserError):
    """A task has a path that Windows would take for something other than a file or a folder."""


class WindowsLauncher(Launcher):
    system = System.WINDOWS

    def __init__(self, welcome: Welcome, definition: Define) -> None:
        program = definition.program
        # A job template's defaults can bring this about, and so can a controller that knows nothing of Windows.
        self._needs_linux = program.os is System.LINUX or program.scratch or program.container is not None
        program = replace(program.on_windows(), env=_upper(program.env), secrets=_upper(program.secrets))
        folder = mapped_if_possible(definition.folder, welcome.path_map)
        super().__init__(
            welcome, replace(definition, program=program, cluster_env=_upper(definition.cluster_env), folder=folder)
        )
        self._setting = replace(self._setting, path_map=welcome.path_map)
        self._log_folder = _native(self._log_folder)

    @property
    def _home(self) -> str:
        return self._environment.get("USERPROFILE", "C:").replace("\\", "/")

    def _render(self, grant: Grant, gpus: list[str] | None, marker: str) -> Launch:
        cannot_start = f"could not start on node {self.welcome.node}"
        if self._needs_linux:
            why = "it is a task for Linux, or has a container or scratch, and the node runs Windows"
            raise CannotLaunch(Reason.COMMAND_NOT_STARTED, f"{cannot_start}: {why}")
        try:
            launch = super()._render(grant, gpus, marker)
        except _Unmapped as error:
            raise CannotLaunch(Reason.WORK_DIR_MISSING, f"{cannot_start}: {error.message}") from None
        except _NotAFile as error:
            raise CannotLaunch(Reason.FILE_NOT_OPENED, f"{cannot_start}: {error.message}") from None
        work_dir = _native(launch.work_dir)
        folders = {"PWD": work_dir, "CCP_WORKDIR": work_dir}
        ready = None
        if launch.ready:
            ready_argv, ready_env = launch.ready
            ready = ready_argv, ready_env | folders
        return replace(
            launch,
            env=launch.env | folders,
            work_dir=work_dir,
            files={stream: _native(path) for stream, path in launch.files.items()},
            ready=ready,
            log_encoding=self.definition.program.output_encoding(self.system),
        )

    def _mapped(self, path: str) -> str:
        try:
            return on_windows(path, self.welcome.path_map)
        except UserError as error:
            raise _Unmapped(error.message, error.remedy) from None

    def _places(self, paths: dict[str, str], env: dict[str, str]) -> tuple[str, dict[str, str]]:
        work_dir, files = super()._places(paths, env)
        return self._mapped(work_dir), files

    def _full_path(self, declared: str, rendered: str, start: str, env: dict[str, str]) -> str:
        path = rendered if self.definition.program.templating else with_variables(rendered, env)
        if device := _DEVICES.get(path.lower()):
            return device
        path = self._mapped(with_home(declared.replace("\\", "/"), path, self._home))
        drive, _ = ntpath.splitdrive(path)
        full = ntpath.normpath(path if drive else ntpath.join(self._mapped(start), path)).replace("\\", "/")
        _check_is_file(full)
        return full

    def _task_files(self, compiled: CompiledProgram, grant: Grant, work_dir: str, streams: dict[str, str]) -> TaskFiles:
        files = super()._task_files(compiled, grant, work_dir, streams)
        files = replace(
            files,
            inputs=[Input(entry.declared, [self._mapped_input(one) for one in entry.paths]) for entry in files.inputs],
            outputs=[replace(output, path=self._mapped(output.path)) for output in files.outputs],
        )
        for output in files.outputs:
            _check_is_file(files.full(output.path))
        return files

    def _mapped_input(self, path: InputPath) -> InputPath:
        return InputPath(self._mapped(path.text), path.pattern and self._mapped(path.pattern))


def _check_is_file(path: str) -> None:
    """Raises _NotAFile for a path at which output would vanish, although it can be written and seems to exist."""
    if path.startswith(("//./", "//?/")):  # whoever writes this means it
        return
    if ":" in ntpath.splitdrive(path)[1]:
        raise _NotAFile(f"{_native(path)} has a colon, which Windows does not allow in a file's name")
    if ntpath.abspath(path).startswith("\\\\.\\"):
        raise _NotAFile(f"{_native(path)} has a name that Windows keeps for a device")


def _upper(variables: Mapping[str, str]) -> dict[str, str]:
    """Gives variables the one spelling that the node's own have, so that a later one replaces an earlier one."""
    return {name.upper(): value for name, value in variables.items()}


def _native(path: str) -> str:
    return path.replace("/", "\\")
