"""Writes `job.exe` and `task.exe`.

Batch files would not do: `cmd` would read their arguments as code a second time, and a script that ran one without
`call` would end there.
"""

import zipfile
from contextlib import suppress
from pathlib import Path

from distlib.scripts import ScriptMaker

from orchestrator.model.errors import UserError

_SCRIPT = """{mark}
import os, sys
from orchestrator.cli.main import main
if {server!r}:
    os.environ.setdefault("ORCHESTRATOR_SERVER", {server!r})
sys.argv[1:1] = ["hpc", {noun!r}]
main()
"""


def write_shims(folder: Path, mark: str, server: str) -> list[Path]:
    """Writes the programs, which use `server` by default if it is not empty. Returns their paths."""
    shims = [folder / f"{noun}.exe" for noun in ("job", "task")]
    for shim in shims:
        if shim.exists() and mark.encode() not in _script_in(shim):
            raise UserError(f"{shim} is another program, and is left alone", "remove it, or choose another folder")
    maker = ScriptMaker(None, str(folder))
    maker.clobber = True
    maker.variants = {""}
    for shim in shims:
        maker.script_template = _SCRIPT.format(mark=mark, server=server, noun=shim.stem).replace("%", "%%")
        maker.make(f"{shim.stem} = orchestrator.cli.main:main")
    return shims


def _script_in(program: Path) -> bytes:
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(program) as archive:
        return archive.read("__main__.py")
    return b""
