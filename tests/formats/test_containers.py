"""`container`: what is valid, how it renders, and the command lines that it becomes."""

import csv
import subprocess

import pytest
from msgspec.structs import replace

from orchestrator.model.spec.containers import Container, Mount, runtimes_for
from orchestrator.model.spec.specs import job_spec
from orchestrator.node.executor import CannotLaunch
from orchestrator.node.slots.containers import command_lines
from orchestrator.node.slots.containers.preparing import container_launch, installed_runtimes, with_full_paths
from orchestrator.placeholders.program import CompiledProgram, Setting
from tests.support.manifests import document_of, job, job_template, read, task

ODD = "/a,ro,b:c=\"d\" 'e' $(f)"


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Returns a function that prepares a container on a node whose PATH has files named like these runtimes."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def prepare(image="debian:12", runtimes=("podman",), inherited=(), cluster_env=(), own=(), has_gpus=False):
        for name in runtimes:
            (tmp_path / name).touch(mode=0o755)
        return container_launch(Container(image), "n", dict(inherited), dict(cluster_env), own, has_gpus)

    return prepare


@pytest.mark.parametrize(
    ("container", "said"),
    [
        (True, "names no image"),
        ("debian:12", "container must be a mapping"),
        ({"mounts": ["a"]}, "image"),
        ({"image": None}, "image"),
        ({"image": "--privileged"}, "is not the name or path of an image"),
        ({"image": "{{ vars.odd }}"}, "is not the name or path of an image"),
        ({"image": "https://host/image"}, "is not the name or path of an image"),
        ({"image": "{{ vars.od }}"}, 'unknown name "vars.od"'),
        ({"image": "{{ tasks.a.items | join }}"}, "container cannot use"),
        ({"image": "a", "mounts": ["a\nb"]}, "line break"),
        ({"image": "a", "mounts": ["/data:/in"]}, "the colon is taken as a part of the path"),
        ({"image": "a", "mounts": ["$HOME/data"]}, "variables are not expanded in container"),
        ({"image": "a", "mounts": [{"target": "/in"}]}, "source"),
    ],
)
def test_a_faulty_container_is_explained(container, said):
    tasks = [task("a", sweep="1-2"), task("b", dependsOn="a", container=container)]
    (diagnostic,) = read(job("j", *tasks, vars={"odd": "a --net=host"})).diagnostics
    assert said in diagnostic.message


@pytest.mark.parametrize(("container", "said"), [(True, "names no image"), ({"image": "b"}, "is not among those")])
def test_a_templates_default_container_is_checked(container, said):
    template = job_template(defaults={"container": container}, constraints={"container.image": {"allowed": "a"}})
    (diagnostic,) = read(template).diagnostics
    assert said in diagnostic.message


def test_paths_are_rendered_and_start_in_the_work_folder_or_at_home():
    mounts = ["*", {"source": "~/{{ item }}", "target": "/in", "readOnly": True}, "{{ vars.text }}"]
    container = {"image": "{{ vars.name }}.sif", "mounts": mounts}
    manifest = job("j", task(sweep="7-7"), container=container, vars={"name": "-x", "text": "~/y"})
    program = job_spec(document_of(manifest)).tasks[0].program
    rendered = CompiledProgram(program, Setting("j", 1, None, "t", "node")).render(7, 7, 1).container
    full = [Mount("/w/*", "/w/*"), Mount("/home/7", "/in", read_only=True), Mount("/w/~/y", "/w/~/y")]
    assert with_full_paths(program.container, rendered, "/w", "/home") == Container("/w/-x.sif", full)


@pytest.mark.parametrize(
    ("images", "runtimes"),
    [
        (["debian:12", "docker://debian:12", "docker://a.sif", "./root", "~/root"], ("apptainer", "podman")),
        (["a.sif", "/images/a.sif", "oras://host/a", "library://a"], ("apptainer",)),
        (["localhost/a"], ("podman",)),
    ],
)
def test_which_runtimes_can_run_an_image(images, runtimes):
    assert set(map(runtimes_for, images)) == {runtimes}


def test_a_node_uses_the_first_runtime_that_can_run_the_image(launch):
    with pytest.raises(CannotLaunch) as refusal:
        launch("/a.sif")
    assert "needs apptainer, which node n lacks" in refusal.value.message
    assert (installed_runtimes(), launch().runtime) == (["podman"], "podman")
    assert [launch(image, ["apptainer"]).runtime for image in ("a", "localhost/a")] == ["apptainer", "podman"]


def test_command_lines_keep_paths_whole_and_ask_for_gpus(launch):
    container = launch(has_gpus=True)
    apptainer = command_lines.apptainer_exec(container, [Mount(ODD, ODD)], ODD)
    podman = command_lines.podman_run(container, [Mount(ODD, ODD)], ODD, "name", as_root=False)
    for words in (apptainer, podman):
        (mount,) = (word.removeprefix("--mount=") for word in words if word.startswith("--mount="))
        assert list(csv.reader([mount])) == [["type=bind", f"source={ODD}", f"destination={ODD}"]]
    assert {"--nv", "docker://debian:12"} <= set(apptainer)
    assert {"--device=nvidia.com/gpu=all", "--userns=keep-id", "debian:12"} <= set(podman)
    plain = command_lines.podman_run(replace(container, has_gpus=False), [], "/w", "name", as_root=True)
    assert not [word for word in plain if word.startswith(("--device", "--userns"))]


@pytest.mark.parametrize("shell", [["/bin/sh"], ["/bin/bash", "--posix"]])
def test_the_image_wins_only_over_inherited_variables(launch, shell):
    names = ["PATH", "HOME", "SHELL_ONLY", "BOTH", "CLUSTER", "LD_LIBRARY_PATH", "PYTHONPATH"]
    inherited = dict.fromkeys(names, "node") | {"not a name": "x"}
    own = {"PYTHONPATH": f"{ODD}\n", "EUID": "1"}
    container = launch(inherited=inherited, cluster_env={"CLUSTER": "cluster"}, own=own)
    script = command_lines.variables_script(container, container.runtime_env | own)
    script += ("printf '%s|' " + " ".join(f'"${name}"' for name in names)).encode()
    of_image = dict.fromkeys(["PATH", "HOME", "BOTH", "CLUSTER", "PYTHONPATH"], "image")
    shown = subprocess.run(shell, input=script, env=of_image, capture_output=True).stdout.decode()
    assert shown == f"image|node|node|image|cluster||{ODD}\n|"
