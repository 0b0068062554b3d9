"""The command lines of Apptainer and Podman, and the script that gives a command in a container its variables."""

import os
import shlex
from collections.abc import Mapping

from orchestrator.model.spec.containers import DOCKER_SCHEME, ImageKind, Mount, image_kind
from orchestrator.node.executor import ContainerLaunch

_SHELL = "/bin/sh"
# The descriptors are those of `host.containers.spawn_with_script`.
_ENTER = ["-c", '. /proc/self/fd/3 && exec "$@" <&4 >&5 2>&6 3<&- 4<&- 5>&- 6>&-', "sh"]


def apptainer_exec(container: ContainerLaunch, mounts: list[Mount], work_dir: str) -> list[str]:
    """Returns the words that go before a command."""
    image = container.image
    if image_kind(image) is ImageKind.REGISTRY:
        image = DOCKER_SCHEME + image.removeprefix(DOCKER_SCHEME)
    options = ["--cleanenv", "--no-eval", "--no-mount=home,cwd", f"--pwd={work_dir}", *map(_mount_option, mounts)]
    if container.has_gpus:
        options.append("--nv")
    return [container.program, "--silent", "exec", *options, image, _SHELL, *_ENTER]


def podman_run(container: ContainerLaunch, mounts: list[Mount], work_dir: str, name: str, as_root: bool) -> list[str]:
    """Returns the words that go before a command."""
    image = container.image
    options = [
        *("--rm", "--quiet", f"--name={name}", "--log-driver=none", "--preserve-fds=4", "--sig-proxy=false"),
        "--pid=host",  # as process 1, the command would ignore every signal for which it has no handler
        "--network=host",  # as under Apptainer, or nothing could reach a Service's port, not even its `ready` command
        *("--uts=host", f"--workdir={work_dir}", f"--entrypoint={_SHELL}", *map(_mount_option, mounts)),
    ]
    if not as_root:
        options.append("--userns=keep-id")
    if ":" in work_dir:  # Podman would write it in /etc/passwd as the home folder, and so break the entry
        options.append("--passwd-entry=$USERNAME:*:$UID:$GID::/:/bin/sh")
    if container.has_gpus:  # CUDA_VISIBLE_DEVICES then picks among them, as it does outside
        options.append("--device=nvidia.com/gpu=all")
    if image_kind(image) is ImageKind.PODMAN_STORAGE:
        options.append("--pull=never")
    if image_kind(image) is ImageKind.FOLDER:
        options.append("--rootfs")
        image += ":O"  # an overlay, so that the folder stays as it is
    return [container.program, "--log-level=error", "run", *options, "--", image, *_ENTER]


def _mount_option(mount: Mount) -> str:
    """Both runtimes read this option as a row of CSV, so quoting keeps a path's commas within its field."""
    paths = (f"source={mount.source}", f"destination={mount.target}")
    quoted = ",".join('"' + field.replace('"', '""') + '"' for field in paths)
    return f"--mount=type=bind,{quoted}{',ro' if mount.read_only else ''}"


def variables_script(container: ContainerLaunch, env: Mapping[str, str]) -> bytes:
    """Returns a script that exports an attempt's variables."""
    lines = []
    for name, value in env.items():
        if name.isascii() and name.isidentifier() and name not in container.left_out:
            unless_set = f'[ -n "${{{name}+set}}" ] || ' if name in container.overridable else ""
            # With `command`, a name that the shell keeps for itself does not end the script.
            lines.append(f"{unless_set}command export {name}={shlex.quote(value)}\n")
    return os.fsencode("".join(lines) + "true\n")
