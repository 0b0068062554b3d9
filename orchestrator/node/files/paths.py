"""Where one sub-task's inputs and outputs are on this node."""

import sys

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.model.spec.globs import escaped
from orchestrator.model.spec.home_paths import starts_at_home, with_home
from orchestrator.model.spec.specs import Program
from orchestrator.model.spec.task_files import Input, InputPath, Output
from orchestrator.placeholders.program import RenderedFiles

# How a full path can start. On Windows too, these paths have forward slashes.
ROOTS: tuple[str, ...] = ("/",)
if sys.platform == "win32":
    ROOTS += tuple(f"{chr(code)}:/" for first in b"Aa" for code in range(first, first + 26))


class TaskFiles(Struct, frozen=True, array_like=True):
    """One sub-task's files. A relative path is in `work_dir`."""

    work_dir: str
    inputs: list[Input]
    outputs: list[Output]
    streams: list[str]  # its own files for stdout and stderr
    sheets: list[str] = []  # those that it writes for other tasks to sweep over

    def full(self, path: str) -> str:
        return path if path.startswith(ROOTS) else f"{self.work_dir.rstrip('/')}/{path}"

    def shown(self, path: str) -> str:
        """Returns a full path as the manifest would have it, in a form that can be sent whatever its bytes."""
        relative = path.removeprefix(self.full(""))
        return relative.encode(errors="surrogateescape").decode(errors="replace")


def located(program: Program, rendered: RenderedFiles, work_dir: str, streams: list[str], home: str) -> TaskFiles:
    """Returns a sub-task's files with each leading `~` replaced by the home folder."""
    inputs = [_input_at_home(one, home) if starts_at_home(one.declared) else one for one in rendered.inputs]
    outputs = [
        replace(output, path=with_home(declared.path, output.path, home))
        for declared, output in zip(rendered.declared_outputs, rendered.outputs, strict=True)
    ]
    return TaskFiles(work_dir, inputs, outputs, streams, program.sheets)


def _input_at_home(one: Input, home: str) -> Input:
    paths = [InputPath(home + path.text[1:], path.pattern and escaped(home) + path.pattern[1:]) for path in one.paths]
    return Input(one.declared, paths)
