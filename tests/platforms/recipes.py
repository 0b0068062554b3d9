"""The recipes of the guide to environments that need other tools. The file is named to stay out of `make test`."""

import re
import ssl
import subprocess

import pytest
import yaml

from tests.support.manifests import job, task
from tests.support.workspace import PROJECT

GUIDE = (PROJECT / "docs/guides/environments.md").read_text()
AWKWARD = 'it\'s $HOME; * "a  b"'
MODULE = "#%Module\nsetenv FOUND_IN modules\n"
PIXI = '[workspace]\nchannels = []\nplatforms = ["linux-64", "linux-aarch64"]\n[activation.env]\nFOUND_IN = "pixi"\n'


def test_conda(workspace):
    (manifest,) = re.findall(r"^```yaml file=conda.yaml\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)
    (script,) = re.findall(r"^```sh\n(orchestrator run conda.yaml\n.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)
    recipe = yaml.safe_load(manifest)
    # A home of its own keeps micromamba from using, or leaving, a cache.
    recipe["spec"]["env"] = {"HOME": str(workspace.path)}
    # It trusts only the certificate authorities that it came with, which leaves out that of a site's own mirror.
    if authorities := ssl.get_default_verify_paths().cafile:
        recipe["spec"]["env"]["MAMBA_SSL_VERIFY"] = authorities
    (workspace.path / "conda.yaml").write_text(yaml.safe_dump(recipe))
    done = subprocess.run(["sh", "-ec", script], cwd=workspace.path, env=workspace.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr + workspace.cli("logs", "conda/create", "--stderr").stdout
    program = str(workspace.path / "envs/jq/bin/jq")
    assert done.stdout.splitlines()[-4:] == [program, '{"name":"first sample"}', program, '{"name":"second\'s"}']


@pytest.mark.parametrize(
    ("tool", "file", "text", "variable", "ending"),
    [
        ("uv", "pyproject.toml", '[project]\nname = "p"\nversion = "1"\n', "VIRTUAL_ENV", "project/.venv"),
        ("pixi", "pixi.toml", PIXI, "FOUND_IN", "pixi"),
        ("Environment Modules", "tool", MODULE, "FOUND_IN", "modules"),
    ],
)
def test_the_other_tools_pass_on_arguments_and_exit_codes(workspace, tool, file, text, variable, ending):
    (wrapper,) = re.findall(rf"^\| {tool} \| `(.*)` \|$", GUIDE, re.MULTILINE)
    (project := workspace.jobs / "project").mkdir()
    (project / file).write_text(text)
    env = {"MODULESHOME": workspace.env["MODULESHOME"], "MODULEPATH": str(project)}
    show = task("t", f"printenv {variable}\necho {{{{ vars.word }}}}; exit 7", env=env)
    variables = {"project": "project", "module": "tool", "word": AWKWARD}
    workspace.run(job("j", show, wrapper=yaml.safe_load(wrapper), vars=variables), status=1)
    found, word = workspace.cli("logs", "j").stdout.splitlines()
    assert (found.endswith(ending), word, workspace.subtasks()[0]["exitCode"]) == (True, AWKWARD, 7)
