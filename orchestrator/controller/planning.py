"""`plan`, and `explain` with no controller: questions for a core that is then thrown away."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from orchestrator.controller.loop import now
from orchestrator.controller.scanner import Scanner
from orchestrator.core.core import Core
from orchestrator.host import hardware, processes
from orchestrator.model.diagnostics import Diagnostic
from orchestrator.model.explanation import Explanation
from orchestrator.model.folder import Step
from orchestrator.store.reader import Reader


class Plan(NamedTuple):
    steps: list[Step]
    diagnostics: list[Diagnostic]
    notice: str


def plan(folder: str, state_dir: Path, reader: Reader) -> Plan:
    watched = reader.header().folder
    root = watched if watched and os.path.realpath(watched) == os.path.realpath(folder) else folder
    with reader.moment():
        core = _throwaway_core(reader)
        view, at = Scanner(root, state_dir, core.world.is_admin).scan(settle=False).view, now()
        assert view
        core.skip_filters()
        # The second pass is the one after pruneDelay.
        steps = core.folder_seen(at, view) + core.folder_seen(at._replace(monotonic=math.inf), view)
    diagnostics = [entry for path in view.files for entry in core.world.files[path].diagnostics]
    return Plan(list(dict.fromkeys(steps)), diagnostics, core.world.header.folder_notice)


def explain(reader: Reader, job: str) -> Explanation:
    with reader.moment():
        return _throwaway_core(reader).explain(now(), job)


def _throwaway_core(reader: Reader) -> Core:
    return Core(reader.snapshot(), reader, now(), processes.boot_id(), hardware.machine())
