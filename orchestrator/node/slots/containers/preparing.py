"""Chooses the runtime for an attempt's container, and works out its paths and variables."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from orchestrator.host import containers
from orchestrator.model.spec.containers import (
    RUNTIMES,
    Container,
    Mount,
    check_image,
    check_mount_path,
    is_image_path,
    runtimes_for,
)
from orchestrator.model.spec.home_paths import with_home
from orchestrator.model.states import Reason
from orchestrator.node.executor import CannotLaunch, ContainerLaunch

# These describe the node's own software, folders and session, which a container does not have.
_OF_THE_NODE = (
    r"_|\w*PATH|LD_\w+|PYTHONHOME|JAVA_HOME|VIRTUAL_ENV|CONDA_\w+|XDG_\w+|SSL_CERT_\w+|\w+_CA_BUNDLE"
    r"|BASH_ENV|ENV|SHELL|SHLVL|OLDPWD|TMPDIR"
)
_OF_THE_OWNER = ("HOME", "USER", "LOGNAME")


def installed_runtimes() -> list[str]:
    return [name for name in RUNTIMES if containers.find_runtime(name)]


def with_full_paths(declared: Container, rendered: Container, work_dir: str, home: str) -> Container:
    """Returns a container with full paths. Raises UserError."""

    def full_path(as_declared: str, path: str) -> str:
        return str(Path(work_dir, with_home(as_declared, path, home)))

    check_image(rendered.image)
    mounts = []
    for written, mount in zip(declared.mounts, rendered.mounts, strict=True):
        check_mount_path(mount.source)
        check_mount_path(mount.target)
        source = full_path(written.source, mount.source)
        mounts.append(Mount(source, full_path(written.target, mount.target), mount.read_only))
    image = full_path(declared.image, rendered.image) if is_image_path(rendered.image) else rendered.image
    return Container(image, mounts)


def container_launch(
    container: Container,
    node: str,
    inherited: Mapping[str, str],
    cluster_env: Mapping[str, str],
    own_names: Collection[str],
    has_gpus: bool,
) -> ContainerLaunch:
    """`own_names` are the variables that were set for this attempt in particular. Raises CannotLaunch."""
    able = runtimes_for(container.image)
    runtime, program = next(((name, path) for name in able if (path := containers.find_runtime(name))), ("", ""))
    if not runtime:
        message = f"could not start: the image {container.image} needs {' or '.join(able)}, which node {node} lacks"
        raise CannotLaunch(Reason.COMMAND_NOT_STARTED, message)
    runtime_env = {**inherited, **cluster_env}
    names = [name for name in runtime_env if name not in own_names and name not in _OF_THE_OWNER]
    return ContainerLaunch(
        runtime=runtime,
        program=program,
        runtime_env=runtime_env,
        image=container.image,
        mounts=container.mounts,
        has_gpus=has_gpus,
        left_out=frozenset(name for name in names if re.fullmatch(_OF_THE_NODE, name)),
        overridable=frozenset(name for name in names if name not in cluster_env),
    )
