"""What a controller and a runner put off so that they start quickly, and that they catch up with it."""

import gc
import subprocess
import sys

from orchestrator.controller.controller import Settings
from orchestrator.controller.embedded import EmbeddedController
from orchestrator.host import garbage
from tests.support.manifests import job, task
from tests.support.workspace import until

# Each of these is slow to import, and a job with no placeholder has no use for it.
HEAVY_MODULES = {
    "aiohttp",
    "apprise",
    "cronsim",
    "cryptography",
    "distributed",
    "jinja2",
    "jsonschema",
    "openpyxl",
    "orchestrator.backup",
    "orchestrator.hpcpack",
    "orchestrator.web",
    "pathspec",
    "prometheus_client",
    "rich",
    "smtplib",
    "watchdog",
    "xml",
}
RUN_AND_LIST_MODULES = """
import atexit, sys
from orchestrator.cli.main import main
from orchestrator.controller import late_imports

late_imports._DELAY = float(sys.argv.pop())
atexit.register(lambda: print(*sys.modules))
main()
"""


def modules_of_a_trivial_run(workspace, late_imports_after):
    path = workspace.put(job("j", task(command="true")))
    command = [sys.executable, "-c", RUN_AND_LIST_MODULES, "run", path, str(late_imports_after)]
    return set(subprocess.run(command, env=workspace.env, capture_output=True, text=True, check=True).stdout.split())


def test_a_trivial_run_imports_no_heavy_module(workspace):
    loaded = modules_of_a_trivial_run(workspace, late_imports_after=3600)
    assert "orchestrator.core.engine" in loaded
    assert loaded & HEAVY_MODULES == set()


def test_a_controller_that_lasts_imports_what_it_has_put_off(workspace):
    loaded = modules_of_a_trivial_run(workspace, late_imports_after=0)
    put_off = ["placeholders.expressions", "placeholders.comparison", "hpcpack.filter_files"]
    assert {f"orchestrator.{name}" for name in put_off} <= loaded


def test_a_runner_can_render_placeholders_with_no_further_import():
    code = """
import sys, orchestrator.node.__main__
from orchestrator.placeholders.scan import scan
before = set(sys.modules)
scan("* {{ index + 1 }}", stars=True, expressions=True)
print(*set(sys.modules) - before)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_a_controller_collects_garbage_again_once_it_has_read_its_folder(workspace):
    garbage.pause_collection()
    controller = EmbeddedController(Settings(workspace.state, 1, str(workspace.jobs), local_node=False))
    try:
        until(gc.isenabled)
    finally:
        gc.enable()
        controller.stop()
