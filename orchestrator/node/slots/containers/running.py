"""A slot's side of one attempt's container."""

import os
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from orchestrator.host import containers
from orchestrator.model.errors import UserError
from orchestrator.model.spec.containers import APPTAINER, Mount, check_mount_path, is_image_path
from orchestrator.model.states import Reason
from orchestrator.node.executor import MARKER, ContainerLaunch, Launch
from orchestrator.node.slots import scratch
from orchestrator.node.slots.containers import command_lines
from orchestrator.node.slots.scratch import CleanupCommand, ScratchFolders
from orchestrator.node.slots.streams import NotStarted

_FILE_VARIABLES = ("ORCHESTRATOR_HOSTFILE", "ORCHESTRATOR_ITEM_FILE", "ORCHESTRATOR_ITEM_JSON_FILE")
# The variables by which Podman finds its containers. Only these are written down, since others may be secret.
_LOCATES_PODMAN = r"PATH|LD_LIBRARY_PATH|HOME|USER|TMPDIR|XDG_\w+|CONTAINERS_\w+|STORAGE_\w+|DBUS_SESSION_BUS_ADDRESS"
_PODMAN_STARTS_WITHIN = 30.0


class AttemptContainer:
    """Gets ready for an attempt's container, and leaves its removal to the slot's `ScratchFolders`.

    It raises NotStarted if the container cannot be made.
    """

    def __init__(self, launch: Launch, container: ContainerLaunch, leftovers: ScratchFolders) -> None:
        self._container = container
        self._node = launch.env["ORCHESTRATOR_NODE"]
        self._work_dir = os.path.normpath(launch.work_dir)
        if is_image_path(container.image):
            self._check_exists("find its image", container.image)
        self._mounts = self._mounts_of(launch)
        self._name = f"orchestrator-{secrets.token_hex(8)}"
        self._env = container.runtime_env | {MARKER: launch.env[MARKER]}
        if container.runtime == APPTAINER:
            self._prepare_apptainer(leftovers)
        else:
            self._prepare_podman(leftovers)

    def spawn(self, argv: list[str], env: dict[str, str], streams: Sequence[int], is_probe: bool = False) -> int:
        """Starts the attempt's command or, in a second container, a Service's `ready` command. Raises OSError."""
        container = self._container
        if container.runtime == APPTAINER:
            prefix = command_lines.apptainer_exec(container, self._mounts, self._work_dir)
        else:
            name = self._probe_name if is_probe else self._name
            prefix = command_lines.podman_run(container, self._mounts, self._work_dir, name, containers.is_root())
        script = command_lines.variables_script(container, env)
        return containers.spawn_with_script(prefix + argv, self._env, script, streams)

    @property
    def _probe_name(self) -> str:
        return f"{self._name}-ready"

    def _prepare_apptainer(self, leftovers: ScratchFolders) -> None:
        """Gives Apptainer a folder in which to unpack the image, since it cannot remove that once it is killed."""
        self._env["APPTAINER_TMPDIR"] = self._new_folder(leftovers, self._env.get("APPTAINER_TMPDIR"))

    def _new_folder(self, leftovers: ScratchFolders, parent: str | None = None) -> str:
        folder = scratch.new_path("/", {"TMPDIR": parent} if parent else self._env)
        leftovers.make(folder, self._node)
        return folder

    def _prepare_podman(self, leftovers: ScratchFolders) -> None:
        podman = self._container.program
        if is_image_path(self._container.image):
            # Podman puts this path among an overlay's options unquoted, where a comma would start another option.
            link = Path(self._new_folder(leftovers), "root")
            link.symlink_to(self._container.image)
            self._container = replace(self._container, image=str(link))
        env = {name: value for name, value in self._env.items() if re.fullmatch(_LOCATES_PODMAN, name)}
        if not containers.is_root():
            # A user's first command starts a pause process, which all of that user's containers share. It must not
            # be one of this attempt's processes. If this fails, so does `run`, which says why in the task's log.
            containers.run_unadopted([podman, "unshare", "true"], env, _PODMAN_STARTS_WITHIN)
        removal = [podman, "rm", "--force", "--time=0", "--ignore", "--volumes", self._name, self._probe_name]
        leftovers.run_afterwards(CleanupCommand(removal, env))

    def _mounts_of(self, launch: Launch) -> list[Mount]:
        """Returns all that is to be bound, with each folder before what lies in it."""
        folders = [launch.work_dir, *filter(None, [launch.scratch])]
        files = [*(launch.env.get(name, os.devnull) for name in _FILE_VARIABLES), *launch.list_files]
        # The host file lies in the state, which the owner may be unable to reach outside a container too.
        files = [path for path in files if path != os.devnull and os.access(path, os.F_OK)]
        mounts = [*(Mount(path, path) for path in folders), *(Mount(path, path, read_only=True) for path in files)]
        by_target = {}
        for mount in (*mounts, *self._container.mounts):
            try:
                check_mount_path(mount.source)
            except UserError as error:
                raise NotStarted(Reason.COMMAND_NOT_STARTED, f"could not start: {error.message}") from None
            self._check_exists("bind", mount.source)
            target = os.path.normpath(mount.target)
            by_target[target] = Mount(os.path.realpath(mount.source), target, mount.read_only)
        return [by_target[target] for target in sorted(by_target)]

    def _check_exists(self, action: str, path: str) -> None:
        try:
            os.path.realpath(path, strict=True)
        except OSError as error:
            message = f"could not {action} {path} on node {self._node}: {error.strerror}"
            raise NotStarted(Reason.FILE_NOT_OPENED, message) from None
