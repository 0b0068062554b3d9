"""Checks on the entries of `env` that are read from files."""

import re

from orchestrator.manifest.task_site import TaskSite
from orchestrator.model.spec.secrets import FROM_FILE
from orchestrator.model.spec.specs import Program
from orchestrator.model.spec.systems import System

# The node sets these, or reads them before it has read any secret.
_NODES_OWN = re.compile(r"ORCHESTRATOR_\w*|CCP_\w*|CUDA_VISIBLE_DEVICES|PATH|PWD|TMPDIR")


def check_secrets(site: TaskSite, program: Program) -> None:
    for name, path in program.secrets.items():
        field = ("env", name, FROM_FILE)
        if _NODES_OWN.fullmatch(name if program.os is System.LINUX else name.upper()):
            message = f"{name} cannot be read from a file, since the node itself uses it"
            site.error(field, "invalid-value", message, "give the secret another name")
        elif re.search(r"\$\{?[A-Z]", path):
            site.warning(field, "unexpanded", f"variables are not expanded in {FROM_FILE}", "use ~/ or {{ vars.NAME }}")
